// Clamping floats to tensors, whose elements may be NaN.
#include "kernels/api.h"
#include "kernels/core/pack.cuh"
#include "kernels/map/run.cuh"

namespace fastops::kernels {

template <typename T>
struct ClampFloatBetween {
  using Out = T;
  using Inputs = std::tuple<T, T, T>;
  static constexpr map::Traits kTraits{.takes = map::Takes::kPositionAndVectors,
                                       .saved_bits = map::BitsUse::kWrites};
  TensorBounds bounds;

  template <int N>
  FASTOPS_DEVICE Vec<T, N> operator()(map::Position& position, Vec<T, N> x, const Vec<T, N>& low,
                                      const Vec<T, N>& high) const {
    if (position.has_saved_bits) position.saved_bits = passes(x, low, high);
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

Status clamp_float_between(const Context& context, const TensorView& out, const TensorView& bits,
                           const TensorView& x, const TensorView& low, const TensorView& high,
                           const TensorBounds& bounds) {
  map::Problem problem(out, {&x, &low, &high});
  problem.write_bits(bits);
  return dispatch_float(x.dtype, [&](auto t) {
    return map::run(ClampFloatBetween<decltype(t)>{bounds}, problem, context);
  });
}

}  // namespace fastops::kernels
