#include "ops/saved_mask.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/real.h>
#include <ATen/ops/threshold_backward.h>

#include "kernels/kernels.h"
#include "ops/eligibility.h"
#include "ops/map_call.h"

namespace fastops {
namespace {

// Adds a zero that depends on the op's input, which was not saved. Then the second derivative of an
// activation is zero, as in PyTorch, where it would otherwise be "not used in the graph".
at::Tensor tie_to_input(const at::Tensor& gate) {
  const auto node = torch::autograd::get_current_node();
  // Someone may call grad_fn by hand, outside the engine.
  if (!node || node->num_outputs() == 0 || !node->next_edge(0).is_valid()) return gate;
  const torch::autograd::Edge& edge = node->next_edge(0);
  const at::Tensor zeros = edge.function->input_metadata(edge.input_nr).zeros_like();
  torch::autograd::impl::set_gradient_edge(zeros, edge);
  return gate.add(at::real(zeros.sum()));
}

}  // namespace

SavedMask::SavedMask(AutogradContext* ctx, Step step, const at::Tensor& saved,
                     const at::Tensor& grad)
    : step_(step), strides_(saved_order(ctx, grad.sizes())) {
  TORCH_CHECK(saved.scalar_type() == at::kByte && saved.device() == grad.device() &&
                  saved.dim() == 1 && saved.numel() == map::mask_bytes(grad.numel()),
              "fastops.", name_of(step.op), " saved a uint8 bit mask for backward, but got back a ",
              saved.toString(), " of shape ", saved.sizes(),
              ". A saved-tensor hook must restore it exactly, and a checkpoint must recompute "
              "under the same modes as its forward.");
  bits_ = saved.contiguous();
}

at::Tensor SavedMask::allocate_result(const at::Tensor& grad, at::ScalarType dtype) const {
  return device::allocate(grad.sizes(), strides_, dtype, grad.device());
}

at::Tensor SavedMask::apply(const at::Tensor& grad, double slope) const {
  return or_in_torch(step_, apply_in_kernel(grad, slope),
                     [&] { return apply_in_torch(grad, slope); });
}

at::Tensor SavedMask::apply_in_torch(const at::Tensor& grad, double slope) const {
  const at::Tensor unpacked =
      bits_.unsqueeze(1).bitwise_right_shift(at::arange(8, bits_.options())).bitwise_and(1);
  at::Tensor gate = unpacked.as_strided(grad.sizes(), strides_).to(grad.scalar_type());
  if (c10::GradMode::is_enabled() && is_activation(step_.op)) gate = tie_to_input(gate);
  return at::threshold_backward(slope == 1 ? grad : grad.mul(slope), gate, 0);
}

Outcome SavedMask::apply_in_kernel(const at::Tensor& grad, double slope) const {
  if (const Reason reason = check_backward(grad)) return reason;
  if (const Reason reason = check_tensor(bits_)) return reason;
  const at::Tensor out = allocate_result(grad, grad.scalar_type());
  MapCall call(out, {&grad});
  if (call.declined()) return call.declined();
  call.read_mask(bits_);
  call.run(step_, [&](const map::Call& launch) {
    return kernels::masked_gradient(*float_dtype_of(grad), slope, launch);
  });
  return out;
}

}  // namespace fastops
