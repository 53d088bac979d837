// hardsigmoid and hardswish, in PyTorch's order of operations so that they round alike.
#include "kernels/kernels.h"
#include "kernels/map/map.cuh"

namespace fastops::kernels {

template <typename M>
FASTOPS_DEVICE M gate_times_six(M x) {
  return minimum(maximum(x + 3, M{0}), M{6});
}

template <typename T>
struct Hardsigmoid : map::WritesMask, map::SeldomTransposed {
  using Out = T;
  using Inputs = std::tuple<T>;

  template <int N>
  FASTOPS_DEVICE Vec<T, N> operator()(Site& site, const Vec<T, N>& in) const {
    if (site.has_mask) site.mask_bits = test_lanes([](T x) { return fabs(widen(x)) < 3; }, in);
    return transform<T>([](T x) { return gate_times_six(widen(x)) * kOneSixth; }, in);
  }
};

template <typename T>
struct Hardswish : map::SeldomTransposed {
  using Out = T;
  using Inputs = std::tuple<T>;

  FASTOPS_DEVICE Math<T> operator()(T x) const {
    return widen(x) * gate_times_six(widen(x)) * kOneSixth;
  }
};

template <typename T>
struct HardswishGradient {
  using Out = T;
  using Inputs = std::tuple<T, T>;

  FASTOPS_DEVICE Math<T> operator()(T grad, T input) const {
    const Math<T> x = widen(input);
    const Math<T> slope = x < 3 ? third_of(x) + 0.5f : 1;
    return x <= -3 ? 0 : widen(grad) * slope;
  }

  // The correctly rounded x / 3 (Markstein's correction), without a division's slow path.
  static FASTOPS_DEVICE Math<T> third_of(Math<T> x) {
    constexpr Math<T> kThird = Math<T>{1} / 3;
    const Math<T> estimate = x * kThird;
    return fma(fma(Math<T>{-3}, estimate, x), kThird, estimate);
  }
};

Status hardsigmoid(DType dtype, const map::Call& call) {
  return dispatch_float(dtype, [&](auto t) { return map::run(Hardsigmoid<decltype(t)>{}, call); });
}

Status hardswish(DType dtype, const map::Call& call) {
  return dispatch_float(dtype, [&](auto t) { return map::run(Hardswish<decltype(t)>{}, call); });
}

Status hardswish_gradient(DType dtype, const map::Call& call) {
  return dispatch_float(dtype,
                        [&](auto t) { return map::run(HardswishGradient<decltype(t)>{}, call); });
}

}  // namespace fastops::kernels
