#include "ops/scale_clamp_backward.h"

#include "ops/broadcast_param.h"
#include "ops/reduce.h"
#include "runtime/eligibility.h"
#include "runtime/launch.h"

namespace fastops {
namespace {

struct SavedScaling {
  at::ScalarType x_type, math;
  double constant_scale;
};

Outcome input_gradient(Step step, const SavedScaling& saved, const SavedBits& bits,
                       const at::Tensor& grad, const at::Tensor& scale) {
  if (const Reason reason = check_backward(grad)) return reason;
  if (const Reason reason = check_tensor(bits.tensor())) return reason;
  if (const Reason reason = scale.defined() ? check_backward(scale) : nullptr) return reason;
  const auto scales = as_broadcast_param(scale, saved.math);
  if (!scales) return kHookChangedInput;
  const at::ScalarType dtype = saved.math == at::kDouble ? at::kDouble : saved.x_type;
  return launch_into(step, kernels::scale_clamp_gradient, bits.allocate_result(grad, dtype),
                     bits.tensor(), grad, *scales, saved.constant_scale);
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
  return or_in_torch(step,
                     reason ? reason : reduce_dims(kSumOp, terms, dims, /*keepdim=*/true, math, {}),
                     [&] { return terms.sum(dims, /*keepdim=*/true, math); })
      .reshape(sizes);
}

// The node's inputs are those of x, scale and bias that need a gradient, in that order. Autograd
// casts each result to its input's dtype.
struct ScaleClampBackward : Differentiable<ScaleClampBackward> {
  static variable_list gradients(AutogradContext* ctx, Step step, const variable_list& grads) {
    auto& data = ctx->saved_data;
    const SavedScaling saved{data["x_type"].toScalarType(), data["math"].toScalarType(),
                             data["constant_scale"].toDouble()};
    const bool for_scale = data.count("scale_sizes"), for_bias = data.count("bias_sizes");
    const variable_list tensors = ctx->get_saved_variables();
    const at::Tensor &x = tensors[1], &scale = tensors[2];
    const bool must_widen = grads[0].element_size() == 1 || saved.math == at::kDouble;
    const at::Tensor grad = must_widen ? grads[0].to(saved.math) : grads[0];
    const SavedBits bits(ctx, step, tensors[0], grad);

    variable_list result;
    const at::Tensor passed = for_scale || for_bias ? bits.apply(grad) : at::Tensor();
    if (for_scale) {
      // Float8 promotes with nothing.
      const at::Tensor factor = is_float(dtype_of(x)) ? x : x.to(saved.math);
      result.push_back(sum_to(step, passed.to(saved.math).mul(factor),
                              data["scale_sizes"].toDimVector(), saved.math));
    }
    if (for_bias) {
      result.push_back(sum_to(step, passed, data["bias_sizes"].toDimVector(), saved.math));
    }
    if (!data["for_x"].toBool()) return result;

    const auto in_torch = [&] {
      const at::Tensor wide = (passed.defined() ? passed : bits.apply(grad)).to(saved.math);
      return scale.defined() ? wide.mul(scale) : wide.mul(saved.constant_scale);
    };
    const bool is_unscaled = !scale.defined() && saved.constant_scale == 1;
    result.insert(
        result.begin(),
        passed.defined() && is_unscaled
            ? passed
            : or_in_torch(step, input_gradient(step, saved, bits, grad, scale), in_torch));
    return result;
  }
};

}  // namespace

void record_scale_clamp(const SavedBitsOp& op, const at::Tensor& out, const at::Tensor& bits,
                        const at::Tensor& x, const at::Tensor& scale, const at::Tensor& bias,
                        double constant_scale, at::ScalarType math) {
  const bool for_x = needs_grad(x), for_scale = needs_grad(scale), for_bias = needs_grad(bias);
  c10::SmallVector<at::Tensor, 3> inputs;
  for (const at::Tensor* input : {&x, &scale, &bias}) {
    if (needs_grad(*input)) inputs.push_back(*input);
  }
  ScaleClampBackward::record(op, inputs, out, [&](AutogradContext* ctx) {
    save_inputs(ctx, {bits, for_scale ? x : at::Tensor(), for_x ? scale : at::Tensor()});
    save_order(ctx, out);
    auto& data = ctx->saved_data;
    data["x_type"] = x.scalar_type();
    data["math"] = math;
    data["constant_scale"] = constant_scale;
    data["for_x"] = for_x;
    if (for_scale) data["scale_sizes"] = scale.sizes();
    if (for_bias) data["bias_sizes"] = bias.sizes();
  });
}

}  // namespace fastops
