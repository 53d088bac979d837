// The mean of clamped values.
#include "kernels/api.h"
#include "kernels/functors/fused_clamp.cuh"
#include "kernels/functors/reorder.h"
#include "kernels/reduce/run.cuh"

namespace fastops::kernels {

template <typename T>
struct ClampedTerm {
  using In = T;
  using Monoid = Sum<Math<T>>;
  static constexpr reduce::Traits kTraits{};
  FusedClamp<Math<T>> limits;

  FASTOPS_DEVICE Math<T> operator()(T x) const { return limits.clamp(widen(x)); }
};

Status clamp_mean(const Context& context, const TensorView& out, const TensorView& x, uint64_t dims,
                  const FloatBounds& bounds) {
  return dispatch_float(x.dtype, [&](auto t) {
    using T = decltype(t);
    const ClampedTerm<T> functor{FusedClamp<Math<T>>(bounds)};
    return run_in_best_order(
        {out, x, dims, reduce::Result::kMean}, context,
        [&](const reduce::Problem& problem) { return reduce::run(functor, problem, context); });
  });
}

}  // namespace fastops::kernels
