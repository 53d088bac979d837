#include "autograd/checks.h"

#include <torch/csrc/autograd/VariableTypeUtils.h>

#include <cstring>

#include "runtime/eligibility.h"

namespace fastops {

bool needs_grad(const at::Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad() && c10::GradMode::is_enabled();
}

Reason check_any_gradient_strides(const at::Tensor& tensor) {
  constexpr int kMaxViews = 6;  // Or copies and casts, which also pass a gradient's strides on.
  const torch::autograd::Node* node = tensor.grad_fn().get();
  for (int i = 0; node && node->num_outputs() == 1 && i < kMaxViews; ++i) {
    node = node->next_edge(0).function.get();
  }
  // Node::name() would demangle this, which takes microseconds.
  const bool is_attention = node && strstr(typeid(*node).name(), "ScaledDotProductCudnnAttention");
  return is_attention ? "cuDNN's attention needs its gradient in eager's layout" : nullptr;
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

}  // namespace fastops
