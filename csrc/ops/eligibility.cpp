#include "ops/eligibility.h"

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>

#include <array>
#include <atomic>

#include "kernels/kernels.h"
#include "ops/device.h"

namespace fastops {
namespace {

bool is_subset(c10::DispatchKeySet keys, c10::DispatchKeySet allowed) {
  return (keys | allowed) == allowed;
}

int probe(c10::Device where) {
  const device::Guard guard(where);
  if (kernels::runs_on_current_device()) return device::query_sm_count(where);
  TORCH_WARN("fastops was built with no code for ", where, ", so PyTorch runs its ops there. ",
             "Add that GPU to TORCH_CUDA_ARCH_LIST and rebuild; `python -m fastops` shows how.");
  return 0;
}

}  // namespace

Reason check_thread() {
  const auto keys = c10::impl::tls_local_dispatch_key_set();
  if (!is_subset(keys.included_, c10::default_included_set)) {
    return "a dispatch mode, transform or tracer is active";
  }
  const bool below_autograd =
      keys.excluded_.has(c10::DispatchKey::AutogradFunctionality) && c10::GradMode::is_enabled();
  if (below_autograd || keys.excluded_.has(c10::DispatchKey::ADInplaceOrView)) {
    return "the call comes from below autograd";
  }
  return nullptr;
}

Reason check_tensor(const at::Tensor& tensor) {
  if (tensor.device().type() != device::kType) return "a tensor is not on a CUDA device";
  if (!is_subset(tensor.key_set(), device::kPlainKeys)) {
    return "a tensor is sparse, nested, wrapped, named, or lazily negated or conjugated";
  }
  if (tensor._fw_grad(/*level=*/0).defined()) return "a tensor has a forward-mode tangent";
  if (tensor.numel() > 0 && tensor.storage().nbytes() == 0) return "a tensor's storage was freed";
  if (tensor.is_inference() && needs_grad(tensor)) return "an inference tensor requires grad";
  if (sm_count(tensor.device()) == 0) return "the build has no code for this GPU";
  return nullptr;
}

bool needs_grad(const at::Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad() && c10::GradMode::is_enabled();
}

Reason check_writable(const at::Tensor& tensor, bool records_grad) {
  using torch::autograd::can_mutate_inplace_result;
  if (tensor.is_inference() && !c10::InferenceMode::is_enabled()) {
    return "an inference tensor is written outside inference mode";
  }
  if (torch::autograd::can_mutate_inplace(tensor, records_grad) !=
      can_mutate_inplace_result::success) {
    return "autograd forbids writing to this tensor";
  }
  return nullptr;
}

Reason check_out(const at::Tensor& out, const at::Tensor& input, c10::IntArrayRef sizes,
                 at::ScalarType dtype) {
  if (needs_grad(input) || needs_grad(out)) return kOutWithGradient;
  if (out.device() != input.device()) return kDifferentDevices;
  if (out.sizes() != sizes || out.scalar_type() != dtype) return "out has another shape or dtype";
  return check_writable(out, false);
}

Reason check_op_in_backward(const at::Tensor& tensor) {
  if (const Reason reason = check_thread()) return reason;
  return check_tensor(tensor);
}

Reason check_backward(const at::Tensor& tensor) {
  return needs_grad(tensor) ? "backward builds a graph" : check_op_in_backward(tensor);
}

Reason check_backward(const at::Tensor& grad, const at::Tensor& saved) {
  if (const Reason reason = check_backward(grad)) return reason;
  if (const Reason reason = check_backward(saved)) return reason;
  return saved.scalar_type() == grad.scalar_type() ? nullptr : kHookChangedInput;
}

std::optional<DType> dtype_of(at::ScalarType type) {
  switch (type) {
    case at::kBool: return DType::kBool;
    case at::kByte: return DType::kUInt8;
    case at::kChar: return DType::kInt8;
    case at::kShort: return DType::kInt16;
    case at::kInt: return DType::kInt32;
    case at::kLong: return DType::kInt64;
    case at::kFloat8_e4m3fn: return DType::kFloat8E4M3;
    case at::kFloat8_e5m2: return DType::kFloat8E5M2;
    case at::kHalf: return DType::kFloat16;
    case at::kBFloat16: return DType::kBFloat16;
    case at::kFloat: return DType::kFloat32;
    case at::kDouble: return DType::kFloat64;
    default: return std::nullopt;
  }
}

std::optional<DType> float_dtype_of(const at::Tensor& tensor) {
  const auto dtype = dtype_of(tensor.scalar_type());
  return dtype && is_float(*dtype) ? dtype : std::nullopt;
}

int sm_count(c10::Device where) {
  // One more than the count, so that 0 can mean "not asked yet".
  static std::array<std::atomic<int>, 256> known{};
  std::atomic<int>& entry = known[static_cast<uint8_t>(where.index())];
  if (entry == 0) entry = probe(where) + 1;
  return entry - 1;
}

}  // namespace fastops
