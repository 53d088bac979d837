// Clamping to tensors, whose elements may be NaN.
#include "kernels/kernels.h"
#include "kernels/map/map.cuh"

namespace fastops::kernels {

template <typename T>
struct ClampFloatBetween : map::WritesMask, map::TakesVectors {
  using Out = T;
  using Inputs = std::tuple<T, T, T>;
  TensorBounds bounds;

  template <int N>
  FASTOPS_DEVICE Vec<T, N> operator()(const Vec<T, N>& x, const Vec<T, N>& low,
                                      const Vec<T, N>& high) const {
    const auto clamp_with = [&](auto raise, auto lower) {
      return transform<T>(
          [&](T input, T lo, T hi) {
            Math<T> value = widen(input);
            if (bounds.has_low) value = raise(value, widen(lo));
            if (bounds.has_high) value = lower(value, widen(hi));
            return narrow<T>(value);
          },
          x, low, high);
    };
    if (bounds.orders_zeros) {
      return clamp_with([](auto v, auto lo) { return maximum(v, lo); },
                        [](auto v, auto hi) { return minimum(v, hi); });
    }
    return clamp_with([](auto v, auto lo) { return lo != lo ? lo : at_least(v, lo); },
                      [](auto v, auto hi) { return hi != hi ? hi : at_most(v, hi); });
  }

  FASTOPS_DEVICE bool passes(T x, T low, T high) const {
    return (!bounds.has_low | (widen(x) >= widen(low))) &
           (!bounds.has_high | (widen(x) <= widen(high)));
  }
};

template <typename T>
struct ClampIntegerBetween {
  using Out = T;
  using Inputs = std::tuple<T, T, T>;
  TensorBounds bounds;

  FASTOPS_DEVICE T operator()(T x, T low, T high) const {
    if (bounds.has_low) x = at_least(x, low);
    return bounds.has_high ? at_most(x, high) : x;
  }
};

Status clamp_float_between(DType dtype, const TensorBounds& bounds, const map::Call& call) {
  return dispatch_float(dtype, [&](auto t) {
    return map::run(ClampFloatBetween<decltype(t)>{{}, {}, bounds}, call);
  });
}

Status clamp_integer_between(DType dtype, const TensorBounds& bounds, const map::Call& call) {
  return dispatch_integer(
      dtype, [&](auto t) { return map::run(ClampIntegerBetween<decltype(t)>{bounds}, call); });
}

}  // namespace fastops::kernels
