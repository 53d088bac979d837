#include "ops/masked.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/real.h>
#include <ATen/ops/threshold_backward.h>

#include "kernels/kernels.h"
#include "ops/autograd.h"
#include "ops/eligibility.h"

namespace fastops {
namespace {

double slope_of(Op op) { return op == Op::kHardsigmoid ? kernels::kOneSixth : 1; }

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

// For when a raw kernel would hide the computation from autograd or from a transform.
at::Tensor gradient_in_torch(Op op, const at::Tensor& grad, const at::Tensor& mask,
                             c10::IntArrayRef strides) {
  const at::Tensor bits =
      mask.unsqueeze(1).bitwise_right_shift(at::arange(8, mask.options())).bitwise_and(1);
  at::Tensor gate = bits.as_strided(grad.sizes(), strides).to(grad.scalar_type());
  if (c10::GradMode::is_enabled() && !is_clamp(op)) gate = tie_to_input(gate);
  return at::threshold_backward(slope_of(op) == 1 ? grad : grad.mul(slope_of(op)), gate, 0);
}

Outcome gradient_in_kernel(Step step, const at::Tensor& grad, const at::Tensor& mask,
                           c10::IntArrayRef strides) {
  if (const Reason reason = check_backward(grad)) return reason;
  if (const Reason reason = check_tensor(mask)) return reason;
  const at::Tensor out = device::allocate(grad.sizes(), strides, grad.scalar_type(), grad.device());
  MapCall call(out, {&grad});
  if (call.declined()) return call.declined();
  call.read_mask(mask);
  call.run(step, [&](const map::Call& launch) {
    return kernels::masked_gradient(*float_dtype_of(grad), slope_of(step.op), launch);
  });
  return out;
}

struct MaskedBackward : Differentiable<MaskedBackward> {
  static constexpr int kInputs = 1;

  static variable_list gradients(AutogradContext* ctx, Step step, const at::Tensor& grad) {
    const at::Tensor saved = ctx->get_saved_variables()[0];
    TORCH_CHECK(saved.scalar_type() == at::kByte && saved.device() == grad.device() &&
                    saved.dim() == 1 && saved.numel() == map::mask_bytes(grad.numel()),
                "fastops.", name_of(step.op),
                " saved a uint8 bit mask for backward, but got back a ", saved.toString(),
                " of shape ", saved.sizes(),
                ". A saved-tensor hook must restore it exactly, and a checkpoint must recompute "
                "under the same modes as its forward.");
    const at::Tensor mask = saved.contiguous();
    const at::DimVector strides = saved_order(ctx, grad.sizes());
    return {or_in_torch(step, gradient_in_kernel(step, grad, mask, strides),
                        [&] { return gradient_in_torch(step.op, grad, mask, strides); })};
  }
};

}  // namespace

Outcome run_masked(Op op, const at::Tensor& out, bool is_new,
                   std::initializer_list<const at::Tensor*> inputs, MapCall::Kernel kernel) {
  const at::Tensor& x = **inputs.begin();
  const bool records_grad = needs_grad(x);
  if (!is_new) {
    if (const Reason reason = check_writable(out, records_grad)) return reason;
  }
  MapCall call(out, inputs);
  if (call.declined()) return call.declined();

  const auto forward = [&](AutogradContext* ctx) {
    if (ctx) {
      ctx->save_for_backward({call.write_mask()});
      save_order(ctx, out);
    }
    call.run(op, kernel);
    if (!is_new) mark_written(ctx, out);
    return out;
  };
  return MaskedBackward::run(op, recording(records_grad, !is_new), forward, x);
}

}  // namespace fastops
