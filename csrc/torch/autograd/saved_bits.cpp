#include "autograd/saved_bits.h"

#include <ATen/ops/_efficientzerotensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/real.h>
#include <ATen/ops/threshold_backward.h>
#include <ATen/ops/zeros.h>

#include "runtime/eligibility.h"
#include "runtime/launch.h"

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

struct SavedBitsBackward : Differentiable<SavedBitsBackward> {
  static variable_list gradients(AutogradContext* ctx, Step step, const variable_list& grads) {
    return {SavedBits(ctx, step, ctx->get_saved_variables()[0], grads[0]).apply(grads[0])};
  }
};

// Applying the bits is linear, so its own backward is the same. The inputs are the gradient that
// they were applied to and, if there is one, the stand-in.
struct AppliedBitsBackward : Differentiable<AppliedBitsBackward> {
  static variable_list gradients(AutogradContext* ctx, Step step, const variable_list& grads) {
    const at::Tensor& grad = grads[0];
    const bool has_stand_in = ctx->saved_data.count("input_sizes");
    variable_list result(1 + has_stand_in);
    if (ctx->needs_input_grad(0)) {
      result[0] = SavedBits(ctx, step, ctx->get_saved_variables()[0], grad).apply(grad);
    }
    if (has_stand_in && ctx->needs_input_grad(1)) {
      const auto options = grad.options().dtype(ctx->saved_data["input_dtype"].toScalarType());
      result[1] = at::zeros({}, options).expand(ctx->saved_data["input_sizes"].toDimVector());
    }
    return result;
  }
};

}  // namespace

at::Tensor allocate_saved_bits(const at::Tensor& out) {
  return allocate_contiguous(saved_bits_bytes(out.numel()), at::kByte, out.device());
}

Outcome run_saving_bits(const SavedBitsOp& op, const at::Tensor& x, const at::Tensor& out,
                        bool is_new, c10::function_ref<Reason(const at::Tensor& bits)> kernel) {
  const bool records_grad = needs_grad(x);
  if (const Reason reason = is_new ? nullptr : check_writable(out, records_grad)) return reason;
  const at::Tensor bits = records_grad ? allocate_saved_bits(out) : at::Tensor();
  if (const Reason reason = kernel(bits)) return reason;

  const auto save = [&](AutogradContext* ctx) {
    ctx->save_for_backward({bits});
    save_order(ctx, out);
  };
  if (records_grad && is_new) {
    SavedBitsBackward::record(op, x, out, save);
  } else if (records_grad) {
    SavedBitsBackward::record_in_place(op, x, out, out, save);
  } else if (!is_new) {
    mark_written(out);
  }
  return out;
}

SavedBits::SavedBits(AutogradContext* ctx, Step step, const at::Tensor& saved,
                     const at::Tensor& grad)
    : step_(step),
      gradient_(static_cast<const SavedBitsOp&>(step.op).gradient),
      strides_(saved_order(ctx, grad.sizes())) {
  TORCH_CHECK(saved.scalar_type() == at::kByte && saved.device() == grad.device() &&
                  saved.dim() == 1 && saved.numel() == saved_bits_bytes(grad.numel()),
              "fastops.", step.op.name, " saved a uint8 bit mask for backward, but got back a ",
              saved.toString(), " of shape ", saved.sizes(),
              ". A saved-tensor hook must restore it exactly, and a checkpoint must recompute "
              "under the same modes as its forward.");
  bits_ = saved.contiguous();
}

at::Tensor SavedBits::allocate_result(const at::Tensor& grad, at::ScalarType dtype) const {
  return device::allocate(grad.sizes(), strides_, dtype, grad.device());
}

at::Tensor SavedBits::apply(const at::Tensor& grad) const {
  const bool leads_to_input = c10::GradMode::is_enabled() && gradient_.leads_to_input;
  const at::Tensor input = leads_to_input ? stand_in_for_input() : at::Tensor();
  return or_in_torch(step_, apply_in_kernel(grad, input),
                     [&] { return apply_in_torch(grad, input); });
}

Outcome SavedBits::apply_in_kernel(const at::Tensor& grad, const at::Tensor& input) const {
  if (const Reason reason = check_op_in_backward(grad)) return reason;
  if (const Reason reason = check_tensor(bits_)) return reason;
  const at::Tensor out = allocate_result(grad, grad.scalar_type());
  if (const Reason reason =
          launch(step_, kernels::gradient_from_bits, out, bits_, grad, gradient_.slope)) {
    return reason;
  }
  const auto save = [&](AutogradContext* ctx) {
    ctx->save_for_backward({bits_});
    save_order(ctx, out);
    if (!input.defined()) return;
    ctx->saved_data["input_sizes"] = input.sizes();
    ctx->saved_data["input_dtype"] = input.scalar_type();
  };
  if (input.defined()) {
    AppliedBitsBackward::record(step_.op, {grad, input}, out, save);
  } else if (needs_grad(grad)) {
    AppliedBitsBackward::record(step_.op, grad, out, save);
  }
  return out;
}

// For a gradient that a kernel cannot read, such as a batched one.
at::Tensor SavedBits::apply_in_torch(const at::Tensor& grad, const at::Tensor& input) const {
  const at::Tensor unpacked =
      bits_.unsqueeze(1).bitwise_right_shift(at::arange(8, bits_.options())).bitwise_and(1);
  at::Tensor gate = unpacked.as_strided(grad.sizes(), strides_).to(grad.scalar_type());
  if (input.defined()) gate = gate.add(at::real(input.sum()));
  return at::threshold_backward(gradient_.slope == 1 ? grad : grad.mul(gradient_.slope), gate, 0);
}

}  // namespace fastops
