// Clamping floats to numbers: clamp, hardtanh, relu and relu6.
#include "kernels/api.h"
#include "kernels/core/pack.cuh"
#include "kernels/map/run.cuh"

namespace fastops::kernels {

template <typename T>
struct ClampFloat {
  using Out = T;
  using Inputs = std::tuple<T>;
  static constexpr map::Traits kTraits{.takes = map::Takes::kPositionAndVectors,
                                       .saved_bits = map::BitsUse::kWrites};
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
  FASTOPS_DEVICE Vec<T, N> operator()(map::Position& position, const Vec<T, N>& in) const {
    if (position.has_saved_bits) position.saved_bits = passes(in);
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

Status clamp_float(const Context& context, const TensorView& out, const TensorView& bits,
                   const TensorView& x, const FloatBounds& bounds) {
  map::Problem problem(out, {&x});
  problem.write_bits(bits);
  return dispatch_float(
      x.dtype, [&](auto t) { return map::run(ClampFloat<decltype(t)>(bounds), problem, context); });
}

}  // namespace fastops::kernels
