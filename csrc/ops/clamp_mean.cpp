#include <ATen/ops/where.h>

#include "ops/bounds.h"
#include "ops/eligibility.h"
#include "ops/saved_reduction.h"

namespace fastops {
namespace {

struct ClampMeanBackward : Differentiable<ClampMeanBackward> {
  static constexpr int kInputs = 1;

  static variable_list gradients(AutogradContext* ctx, Step step, const at::Tensor& incoming) {
    const SavedReduction input(ctx);
    const auto bounds = saved_struct<kernels::FloatBounds>(ctx);
    const at::Tensor x = ctx->get_saved_variables()[0], grad = input.with_dims_kept(incoming);
    const auto in_kernel = [&]() -> Outcome {
      if (const Reason reason = check_backward(grad, x)) return reason;
      return map_into(
          step, input.allocate_gradient(grad.device()), {&x, &grad}, [&](const map::Call& call) {
            return kernels::clamp_mean_gradient(*float_dtype_of(x), bounds, input.terms(), call);
          });
    };
    return {or_in_torch(step, in_kernel(), [&] {
      return at::where(passes_in_torch(x, bounds), grad.div(input.terms()), 0);
    })};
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
      save_struct(ctx, *bounds);
    }
    return out;
  };
  return ClampMeanBackward::run(Op::kClampMean, recording(needs_grad(x)), forward, x);
}

}  // namespace fastops
