// Clamping to numbers: clamp, hardtanh, relu and relu6.
#include "kernels/common/pack.cuh"
#include "kernels/kernels.h"
#include "kernels/map/map.cuh"

namespace fastops::kernels {

template <typename T>
struct ClampFloat : map::WritesMask {
  using Out = T;
  using Inputs = std::tuple<T>;
  Pack<T> low, high, below, above, pass_low, pass_high;
  bool nan_passes;

  explicit ClampFloat(const FloatBounds& b)
      : low(make_pack<T>(b.low)),
        high(make_pack<T>(b.high)),
        below(make_pack<T>(b.below)),
        above(make_pack<T>(b.above)),
        pass_low(make_pack<T>(b.pass_low)),
        pass_high(make_pack<T>(b.pass_high)),
        nan_passes(b.nan_passes) {}

  template <int N>
  FASTOPS_DEVICE Vec<T, N> operator()(Site& site, const Vec<T, N>& in) const {
    if (site.has_mask) site.mask_bits = passes(in);
    const auto clamp = [&](Pack<T> x) {
      const Pack<T> raised = select(less(x, below), low, x);
      return select(less(above, raised), high, raised);
    };
    return transform_packs(clamp, in);
  }

  template <int N>
  FASTOPS_DEVICE uint32_t passes(const Vec<T, N>& in) const {
    const auto outside = [&](Pack<T> x) { return less(x, pass_low) | less(pass_high, x); };
    const auto inside = [&](Pack<T> x) {
      return less_equal(pass_low, x) & less_equal(x, pass_high);
    };
    return nan_passes ? ~test_packs(outside, in) : test_packs(inside, in);
  }
};

template <typename T>
struct ClampInteger : map::TakesVectors {
  using Out = T;
  using Inputs = std::tuple<T>;
  T low, high;

  template <int N>
  FASTOPS_DEVICE Vec<T, N> operator()(Vec<T, N> x) const {
    if constexpr (sizeof(T) == 1) {
      // The GPU clamps two 16-bit numbers at once, and their high bytes clamp as bytes would.
      const uint32_t lows = static_cast<uint8_t>(low) * 0x01000100u,
                     highs = static_cast<uint8_t>(high) * 0x01000100u;
      const auto high_bytes = [&](uint32_t w) {
        return clamp_halves<std::is_signed_v<T>>(w, lows, highs) & 0xff00ff00;
      };
#pragma unroll
      for (uint32_t& word : x.words) word = high_bytes(word) | high_bytes(word << 8) >> 8;
      return x;
    } else {
      return transform<T>([&](T value) { return at_most(at_least(value, low), high); }, x);
    }
  }
};

Status clamp_float(DType dtype, const FloatBounds& bounds, const map::Call& call) {
  return dispatch_float(dtype,
                        [&](auto t) { return map::run(ClampFloat<decltype(t)>(bounds), call); });
}

Status clamp_integer(DType dtype, int64_t low, int64_t high, const map::Call& call) {
  return dispatch_integer(dtype, [&](auto t) {
    using T = decltype(t);
    return map::run(ClampInteger<T>{{}, static_cast<T>(low), static_cast<T>(high)}, call);
  });
}

}  // namespace fastops::kernels
