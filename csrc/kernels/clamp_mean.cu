// The mean of clamped values, and its backward.
#include "kernels/common/limits.cuh"
#include "kernels/map/map.cuh"
#include "kernels/reduce/reduce.cuh"

namespace fastops::kernels {

template <typename T>
struct ClampedTerm {
  using In = T;
  Limits<Math<T>> limits;

  FASTOPS_DEVICE Math<T> operator()(T x) const { return limits.clamp(widen(x)); }
};

template <typename T>
struct ClampMeanGradient : map::SeldomTransposed {
  using Out = T;
  using Inputs = std::tuple<T, T>;
  Limits<Math<T>> limits;
  Math<T> share;

  FASTOPS_DEVICE Math<T> operator()(T x, T grad) const {
    return limits.passes(widen(x)) ? widen(grad) * share : 0;
  }
};

Status clamp_mean(const FloatBounds& bounds, const reduce::Call& call) {
  return dispatch_float(call.problem.in_dtype, [&](auto t) {
    using T = decltype(t);
    return reduce::run(ClampedTerm<T>{Limits<Math<T>>(bounds)}, call);
  });
}

Status clamp_mean_gradient(DType dtype, const FloatBounds& bounds, int64_t terms,
                           const map::Call& call) {
  return dispatch_float(dtype, [&](auto t) {
    using T = decltype(t);
    return map::run(ClampMeanGradient<T>{{}, Limits<Math<T>>(bounds), Math<T>{1} / terms}, call);
  });
}

}  // namespace fastops::kernels
