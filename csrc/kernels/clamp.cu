// Clamping to numbers: clamp, hardtanh, relu and relu6.
#include "kernels/kernels.h"
#include "kernels/map/map.cuh"

namespace fastops::kernels {

template <typename T>
struct ClampFloat : map::WritesMask {
  using Out = T;
  using Inputs = std::tuple<T>;
  Math<T> low, high, below, above, pass_low, pass_high;
  bool nan_passes;

  explicit ClampFloat(const FloatBounds& b)
      : low(b.low),
        high(b.high),
        below(b.below),
        above(b.above),
        pass_low(b.pass_low),
        pass_high(b.pass_high),
        nan_passes(b.nan_passes) {}

  FASTOPS_DEVICE T operator()(T input) const {
    const Math<T> x = widen(input);
    const Math<T> raised = x < below ? low : x;
    return narrow<T>(raised > above ? high : raised);
  }

  FASTOPS_DEVICE bool passes(T input) const {
    const Math<T> x = widen(input);
    return ((x >= pass_low) & (x <= pass_high)) | (nan_passes & (x != x));
  }
};

template <typename T>
struct ClampInteger {
  using Out = T;
  using Inputs = std::tuple<T>;
  T low, high;

  FASTOPS_DEVICE T operator()(T x) const { return at_most(at_least(x, low), high); }
};

Status clamp_float(DType dtype, const FloatBounds& bounds, const map::Call& call) {
  return dispatch_float(dtype,
                        [&](auto t) { return map::run(ClampFloat<decltype(t)>(bounds), call); });
}

Status clamp_integer(DType dtype, int64_t low, int64_t high, const map::Call& call) {
  return dispatch_integer(dtype, [&](auto t) {
    using T = decltype(t);
    return map::run(ClampInteger<T>{static_cast<T>(low), static_cast<T>(high)}, call);
  });
}

}  // namespace fastops::kernels
