#include "ops/scale_clamp_backward.h"

#include "kernels/kernels.h"
#include "ops/map_call.h"

namespace fastops {
namespace {

Outcome input_gradient(Step step, const ScaleClampBackward::Saved& saved, const SavedMask& mask,
                       const at::Tensor& grad, const at::Tensor& scale) {
  if (const Reason reason = check_backward(grad)) return reason;
  if (const Reason reason = check_tensor(mask.bits())) return reason;
  if (const Reason reason = scale.defined() ? check_backward(scale) : nullptr) return reason;
  const auto scales = TableOperand::make({scale, saved.constant_scale}, 1, saved.math);
  if (!scales) return kHookChangedInput;
  const at::Tensor out =
      mask.allocate_result(grad, saved.math == at::kDouble ? at::kDouble : saved.x_type);
  MapCall call(out, {&grad}, {&scales->tensor});
  if (call.declined()) return call.declined();
  call.read_mask(mask.bits());
  call.run(step, [&](const map::Call& launch) {
    return kernels::scale_clamp_gradient(*float_dtype_of(out), *float_dtype_of(grad), scales->table,
                                         launch);
  });
  return out;
}

// Undoes a broadcast from `sizes`.
at::Tensor sum_to(Step step, const at::Tensor& terms, const at::DimVector& sizes,
                  at::ScalarType math) {
  const int64_t added = terms.dim() - sizes.size();
  at::DimVector dims;
  for (int64_t d = 0; d < terms.dim(); ++d) {
    if (d < added || sizes[d - added] == 1) dims.push_back(d);
  }
  if (dims.empty()) return terms;
  const Reason reason = check_op_in_backward(terms);
  return or_in_torch(
             step, reason ? reason : reduce_dims(Op::kSum, terms, dims, /*keepdim=*/true, math, {}),
             [&] { return terms.sum(dims, /*keepdim=*/true, math); })
      .reshape(sizes);
}

}  // namespace

// Autograd casts each result to its input's dtype.
variable_list ScaleClampBackward::gradients(AutogradContext* ctx, Step step,
                                            const at::Tensor& incoming) {
  const Saved saved = restore(ctx);
  const variable_list tensors = ctx->get_saved_variables();
  const at::Tensor &x = tensors[1], &scale = tensors[2];
  const bool must_widen = incoming.element_size() == 1 || saved.math == at::kDouble;
  const at::Tensor grad = must_widen ? incoming.to(saved.math) : incoming;
  const SavedMask mask(ctx, step, tensors[0], grad);

  variable_list result(kInputs);
  const at::Tensor passed = saved.for_scale || saved.for_bias ? mask.apply(grad) : at::Tensor();
  if (saved.for_scale) {
    // Float8 promotes with nothing.
    const at::Tensor factor = float_dtype_of(x) ? x : x.to(saved.math);
    result[1] = sum_to(step, passed.to(saved.math).mul(factor),
                       ctx->saved_data["scale_sizes"].toDimVector(), saved.math);
  }
  if (saved.for_bias)
    result[2] = sum_to(step, passed, ctx->saved_data["bias_sizes"].toDimVector(), saved.math);
  if (!saved.for_x) return result;

  const bool is_unscaled = !scale.defined() && saved.constant_scale == 1;
  if (passed.defined() && is_unscaled) {
    result[0] = passed;
  } else {
    result[0] = or_in_torch(step, input_gradient(step, saved, mask, grad, scale), [&] {
      const at::Tensor wide = (passed.defined() ? passed : mask.apply(grad)).to(saved.math);
      return scale.defined() ? wide.mul(scale) : wide.mul(saved.constant_scale);
    });
  }
  return result;
}

}  // namespace fastops
