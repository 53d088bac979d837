// clamp_mean's backward.
#include "kernels/api.h"
#include "kernels/functors/fused_clamp.cuh"
#include "kernels/map/run.cuh"

namespace fastops::kernels {

template <typename T>
struct ClampMeanGradient {
  using Out = T;
  using Inputs = std::tuple<T, T>;
  static constexpr map::Traits kTraits{.compiles = map::Compiles::kNoTiles};
  FusedClamp<Math<T>> limits;
  Math<T> share;

  FASTOPS_DEVICE Math<T> operator()(T x, T grad) const {
    return limits.passes(widen(x)) ? widen(grad) * share : 0;
  }
};

Status clamp_mean_gradient(const Context& context, const TensorView& out, const TensorView& x,
                           const TensorView& grad, int64_t terms, const FloatBounds& bounds) {
  map::Problem problem(out, {&x, &grad});
  return dispatch_float(x.dtype, [&](auto t) {
    using T = decltype(t);
    return map::run(ClampMeanGradient<T>{FusedClamp<Math<T>>(bounds), Math<T>{1} / terms}, problem,
                    context);
  });
}

}  // namespace fastops::kernels
