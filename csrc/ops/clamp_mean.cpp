#include "ops/bounds.h"
#include "ops/eligibility.h"
#include "ops/saved_reduction.h"

namespace fastops {
namespace {

struct ClampMeanBackward : Differentiable<ClampMeanBackward> {
  static constexpr int kInputs = 1;

  static variable_list gradients(AutogradContext* ctx, Step step, const at::Tensor& incoming) {
    const SavedReduction input(ctx);
    const Bound low = ctx->saved_data["low"].toOptional<at::Scalar>(),
                high = ctx->saved_data["high"].toOptional<at::Scalar>();
    const at::Tensor x = ctx->get_saved_variables()[0], grad = input.with_dims_kept(incoming);
    const auto in_kernel = [&]() -> Outcome {
      if (const Reason reason = check_backward(grad, x)) return reason;
      const DType dtype = *dtype_of(input.dtype);
      return map_into(step, input.allocate_gradient(grad.device()), {&x, &grad},
                      [&](const map::Call& call) {
                        return kernels::clamp_mean_gradient(dtype, *fused_bounds(dtype, low, high),
                                                            input.terms(), call);
                      });
    };
    return {or_in_torch(step, in_kernel(),
                        [&] { return pass_in_torch(grad.div(input.terms()), x, low, high); })};
  }
};

}  // namespace

Outcome clamp_mean(const at::Tensor& x, const Bound& low, const Bound& high,
                   c10::IntArrayRef dim_list, bool keepdim) {
  const auto dtype = float_dtype_of(x);
  if (!dtype) return kUnsupportedDType;
  if (!low && !high) return kNoBound;
  const auto bounds = fused_bounds(*dtype, low, high);
  if (!bounds) return kBadBound;
  const auto dims = DimSet::parse(dim_list, x.dim());
  if (!dims) return kBadDims;
  const at::Tensor out =
      allocate_contiguous(dims->reduced_sizes(x.sizes(), keepdim), x.scalar_type(), x.device());
  ReduceCall call(out, x, *dims, ReduceCall::kMean);
  if (call.declined()) return call.declined();

  const auto forward = [&](AutogradContext* ctx) {
    call.run(Op::kClampMean,
             [&](const reduce::Call& launch) { return kernels::clamp_mean(*bounds, launch); });
    if (ctx) {
      ctx->save_for_backward({x});
      SavedReduction::save(ctx, x, *dims);
      ctx->saved_data["low"] = low;
      ctx->saved_data["high"] = high;
    }
    return out;
  };
  return ClampMeanBackward::run(Op::kClampMean, recording(needs_grad(x)), forward, x);
}

}  // namespace fastops
