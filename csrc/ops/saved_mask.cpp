#include "ops/saved_mask.h"

#include <ATen/ops/_efficientzerotensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/real.h>
#include <ATen/ops/threshold_backward.h>
#include <ATen/ops/zeros.h>

#include "kernels/kernels.h"
#include "ops/eligibility.h"
#include "ops/map_call.h"

namespace fastops {
namespace {

// Zeros that take no memory, and that autograd takes for the op's input, which was not saved. A
// gradient that is computed from them has the second derivative zero, as in PyTorch, where it
// would otherwise be "not used in the graph".
at::Tensor stand_in_for_input() {
  const auto node = torch::autograd::get_current_node();
  // Someone may call grad_fn by hand, outside the engine.
  if (!node || node->num_outputs() == 0 || !node->next_edges().back().is_valid()) return {};
  const torch::autograd::Edge& edge = node->next_edges().back();
  const auto& input = edge.function->input_metadata(edge.input_nr);
  const at::Tensor zeros =
      at::_efficientzerotensor_symint(input.shape_as_dim_vector(), input.options());
  torch::autograd::impl::set_gradient_edge(zeros, edge);
  return zeros;
}

// Masking is linear, so its own backward is the same masking. The inputs are the gradient that was
// masked and, last, the stand-in.
struct MaskedGradientBackward : Differentiable<MaskedGradientBackward> {
  static constexpr int kInputs = 2;

  static variable_list gradients(AutogradContext* ctx, Step step, const at::Tensor& grad) {
    variable_list result(kInputs);
    if (ctx->needs_input_grad(0)) {
      result[0] = SavedMask(ctx, step, ctx->get_saved_variables()[0], grad).apply(grad);
    }
    if (ctx->saved_data.count("input_sizes") && ctx->needs_input_grad(1)) {
      const auto options = grad.options().dtype(ctx->saved_data["input_dtype"].toScalarType());
      result[1] = at::zeros({}, options).expand(ctx->saved_data["input_sizes"].toDimVector());
    }
    return result;
  }
};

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

at::Tensor SavedMask::apply(const at::Tensor& grad) const {
  // The gradients of PyTorch's clamps do not lead back to the input, and its activations' do.
  const bool leads_to_input = c10::GradMode::is_enabled() && is_activation(step_.op);
  const at::Tensor input = leads_to_input ? stand_in_for_input() : at::Tensor();
  return or_in_torch(step_, apply_in_kernel(grad, input),
                     [&] { return apply_in_torch(grad, input); });
}

double SavedMask::slope() const { return step_.op == Op::kHardsigmoid ? kernels::kOneSixth : 1; }

Outcome SavedMask::apply_in_kernel(const at::Tensor& grad, const at::Tensor& input) const {
  if (const Reason reason = check_op_in_backward(grad)) return reason;
  if (const Reason reason = check_tensor(bits_)) return reason;
  const at::Tensor out = allocate_result(grad, grad.scalar_type());
  MapCall call(out, {&grad});
  if (call.declined()) return call.declined();
  call.read_mask(bits_);
  const auto forward = [&](AutogradContext* ctx) {
    call.run(step_, [&](const map::Call& launch) {
      return kernels::masked_gradient(*float_dtype_of(grad), slope(), launch);
    });
    if (!ctx) return out;
    ctx->save_for_backward({bits_});
    save_order(ctx, out);
    if (input.defined()) {
      ctx->saved_data["input_sizes"] = input.sizes();
      ctx->saved_data["input_dtype"] = input.scalar_type();
    }
    return out;
  };
  return MaskedGradientBackward::run(step_.op, recording(needs_grad(grad) || input.defined()),
                                     forward, grad, if_defined(input));
}

// For a gradient that a kernel cannot read, such as a batched one.
at::Tensor SavedMask::apply_in_torch(const at::Tensor& grad, const at::Tensor& input) const {
  const at::Tensor unpacked =
      bits_.unsqueeze(1).bitwise_right_shift(at::arange(8, bits_.options())).bitwise_and(1);
  at::Tensor gate = unpacked.as_strided(grad.sizes(), strides_).to(grad.scalar_type());
  if (input.defined()) gate = gate.add(at::real(input.sum()));
  return at::threshold_backward(slope() == 1 ? grad : grad.mul(slope()), gate, 0);
}

}  // namespace fastops
