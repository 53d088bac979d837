// The mean of clamped values.
#include "autograd/saved_reduction.h"
#include "ops/bounds.h"
#include "python/method.h"
#include "runtime/launch.h"

namespace fastops {
namespace {

const Op kClampMean("clamp_mean");

struct ClampMeanBackward : Differentiable<ClampMeanBackward> {
  static variable_list gradients(AutogradContext* ctx, Step step, const variable_list& grads) {
    const SavedReduction input(ctx);
    const Bound low = ctx->saved_data["low"].toOptional<at::Scalar>(),
                high = ctx->saved_data["high"].toOptional<at::Scalar>();
    const at::Tensor x = ctx->get_saved_variables()[0], grad = input.with_dims_kept(grads[0]);
    const auto in_kernel = [&]() -> Outcome {
      if (const Reason reason = check_backward(grad, x)) return reason;
      return launch_into(step, kernels::clamp_mean_gradient, input.allocate_gradient(grad.device()),
                         x, grad, input.terms(), *fused_bounds(dtype_of(x), low, high));
    };
    return {or_in_torch(step, in_kernel(),
                        [&] { return pass_in_torch(grad.div(input.terms()), x, low, high); })};
  }
};

Outcome clamp_mean(const at::Tensor& x, const Bound& low, const Bound& high,
                   c10::IntArrayRef dim_list, bool keepdim) {
  if (!is_float(dtype_of(x))) return kUnsupportedDType;
  if (!low && !high) return kNoBound;
  const auto bounds = fused_bounds(dtype_of(x), low, high);
  if (!bounds) return kBadBound;
  const auto dims = DimSet::parse(dim_list, x.dim());
  if (!dims) return kBadDims;
  const at::Tensor out =
      allocate_contiguous(dims->reduced_sizes(x.sizes(), keepdim), x.scalar_type(), x.device());
  if (const Reason reason =
          launch(kClampMean, kernels::clamp_mean, out, x, dims->bits(), *bounds)) {
    return reason;
  }
  if (needs_grad(x)) {
    ClampMeanBackward::record(kClampMean, x, out, [&](AutogradContext* ctx) {
      ctx->save_for_backward({x});
      SavedReduction::save(ctx, x, *dims);
      ctx->saved_data["low"] = low;
      ctx->saved_data["high"] = high;
    });
  }
  return out;
}

auto read_clamp_mean(const Op&, Arguments& args, handle input, handle min, handle max, handle dim,
                     handle keepdim) {
  return [&x = args.tensor(input), low = args.optional_number(min),
          high = args.optional_number(max), dims = args.dims(dim),
          keep = args.flag(keepdim)] { return clamp_mean(x, low, high, dims, keep); };
}

const Method<kClampMean, read_clamp_mean> kClampMeanMethod;

}  // namespace
}  // namespace fastops
