// clamp(x * scale + bias), rounded and cast.
#include "kernels/common/convert.cuh"
#include "kernels/common/limits.cuh"
#include "kernels/map/map.cuh"
#include "kernels/map/tables.cuh"

namespace fastops::kernels {

struct Common {};

// Elements of one and two bytes leave so few instructions that the plainest calls have kernels of
// their own: those with no mask, and with one scale and bias per vector.
template <typename To, typename From, bool kIsPlain>
struct ScaleAndClamp
    : std::conditional_t<kIsPlain, map::TakesSite, map::WritesMask>,
      std::conditional_t<(sizeof(To) == 8) == (sizeof(From) == 8), Common, map::SeldomUsed> {
  using Out = To;
  using Inputs = std::tuple<From>;
  using M = MathBetween<To, From>;
  using Site = typename map::Tables<M, 2>::Site;
  DType to, from;
  bool clamps, rounds, to_integer, all_pass;
  Limits<M> limits;
  map::Tables<M, 2> tables;

  ScaleAndClamp(const ScaleClamp& a, const map::Call& call)
      : to(a.to),
        from(a.from),
        clamps(a.clamps),
        rounds(a.rounds),
        to_integer(is_integer(a.to)),
        all_pass(a.passes_everywhere),
        limits(a.bounds),
        tables(call, {a.scale, a.bias}) {}

  template <int N>
  FASTOPS_DEVICE Vec<To, N> operator()(Site& site, const Vec<From, N>& x) const {
    const auto step = [](int table, M v, M value) {
      return table == 0 ? multiply_rounded(v, value) : v + value;
    };
    const bool is_uniform = tables.template find<kIsPlain ? 1 : N>(site) || kIsPlain;
    Vec<M, N> y = decode<M>(from, x);
    if (is_uniform) {
      y = transform<M>([&](M v) { return step(1, step(0, v, site.values[0]), site.values[1]); }, y);
    } else if constexpr (!kIsPlain) {
      tables.template for_each<N>(site, [&](int table, const Vec<M, N>& values) {
        y = transform<M>([&](M v, M value) { return step(table, v, value); }, y, values);
      });
    }
    if (!kIsPlain && site.has_mask) {
      site.mask_bits = all_pass ? ~0u : test_lanes([&](M v) { return limits.passes(v); }, y);
    }
    if (clamps) y = transform<M>([&](M v) { return limits.clamp(v); }, y);
    if (to_integer) return encode_integer<To>(to, y, rounds);
    if (rounds) y = transform<M>([](M v) { return rint(v); }, y);
    return encode_float<To>(to, y);
  }
};

Status scale_clamp(const ScaleClamp& a, const map::Call& call) {
  return dispatch_widths(a.to, a.from, [&](auto out, auto in) {
    if constexpr (sizeof(out) + sizeof(in) == 3) {
      using Plain = ScaleAndClamp<decltype(out), decltype(in), true>;
      const Plain op(a, call);
      if (!call.problem.mask.data && op.tables.are_uniform(call, map::kLanes<Plain>)) {
        return map::run(op, call);
      }
    }
    return map::run(ScaleAndClamp<decltype(out), decltype(in), false>(a, call), call);
  });
}

}  // namespace fastops::kernels
