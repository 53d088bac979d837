// clamp(x * scale + bias), rounded and cast.
#include "kernels/common/convert.cuh"
#include "kernels/common/limits.cuh"
#include "kernels/map/map.cuh"
#include "kernels/map/tables.cuh"

namespace fastops::kernels {

struct Common {};

template <typename To, typename From>
struct ScaleAndClamp
    : map::WritesMask,
      std::conditional_t<(sizeof(To) == 8) == (sizeof(From) == 8), Common, map::SeldomUsed> {
  using Out = To;
  using Inputs = std::tuple<From>;
  using M = MathBetween<To, From>;
  using Site = typename map::Tables<M, 2>::Site;
  DType to, from;
  bool clamps, rounds, to_integer, all_pass;
  Limits<M> limits;
  map::Tables<M, 2> tables;

  template <int N>
  FASTOPS_DEVICE Vec<To, N> operator()(Site& site, const Vec<From, N>& x) const {
    const auto step = [](int table, M v, M value) {
      return table == 0 ? multiply_rounded(v, value) : v + value;
    };
    const bool is_uniform = tables.template find<N>(site);
    Vec<M, N> y = decode<M>(from, x);
    if (is_uniform) {
      y = transform<M>([&](M v) { return step(1, step(0, v, site.values[0]), site.values[1]); }, y);
    } else {
      tables.template for_each<N>(site, [&](int table, const Vec<M, N>& values) {
        y = transform<M>([&](M v, M value) { return step(table, v, value); }, y, values);
      });
    }
    if (site.has_mask) {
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
    using Op = ScaleAndClamp<decltype(out), decltype(in)>;
    const Op op{{},
                {},
                a.to,
                a.from,
                a.clamps,
                a.rounds,
                is_integer(a.to),
                a.passes_everywhere,
                Limits<typename Op::M>(a.bounds),
                {call, {a.scale, a.bias}}};
    return map::run(op, call);
  });
}

}  // namespace fastops::kernels
