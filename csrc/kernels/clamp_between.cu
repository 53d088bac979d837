// Clamping to tensors, whose elements may be NaN.
#include "kernels/common/pack.cuh"
#include "kernels/kernels.h"
#include "kernels/map/map.cuh"

namespace fastops::kernels {

template <typename T>
struct ClampFloatBetween : map::WritesMask {
  using Out = T;
  using Inputs = std::tuple<T, T, T>;
  TensorBounds bounds;

  template <int N>
  FASTOPS_DEVICE Vec<T, N> operator()(Site& site, Vec<T, N> x, const Vec<T, N>& low,
                                      const Vec<T, N>& high) const {
    if (site.has_mask) site.mask_bits = passes(x, low, high);
    const auto raise = [](Pack<T> v, Pack<T> bound) {
      return select(less(v, bound) | is_nan(bound), bound, v);
    };
    const auto lower = [](Pack<T> v, Pack<T> bound) {
      return select(less(bound, v) | is_nan(bound), bound, v);
    };
    if (!bounds.orders_zeros) return transform_packs(lower, transform_packs(raise, x, low), high);
    if (bounds.has_low) {
      x = transform_packs([](Pack<T> v, Pack<T> bound) { return maximum(v, bound); }, x, low);
    }
    if (bounds.has_high) {
      x = transform_packs([](Pack<T> v, Pack<T> bound) { return minimum(v, bound); }, x, high);
    }
    return x;
  }

  template <int N>
  FASTOPS_DEVICE uint32_t passes(const Vec<T, N>& x, const Vec<T, N>& low,
                                 const Vec<T, N>& high) const {
    const auto in_order = [](Pack<T> a, Pack<T> b) { return less_equal(a, b); };
    return (bounds.has_low ? test_packs(in_order, low, x) : ~0u) &
           (bounds.has_high ? test_packs(in_order, x, high) : ~0u);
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
  return dispatch_float(
      dtype, [&](auto t) { return map::run(ClampFloatBetween<decltype(t)>{{}, bounds}, call); });
}

Status clamp_integer_between(DType dtype, const TensorBounds& bounds, const map::Call& call) {
  return dispatch_integer(
      dtype, [&](auto t) { return map::run(ClampIntegerBetween<decltype(t)>{bounds}, call); });
}

}  // namespace fastops::kernels
