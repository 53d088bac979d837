// scale_clamp's gradient with respect to x.
#include "kernels/common/convert.cuh"
#include "kernels/kernels.h"
#include "kernels/map/map.cuh"
#include "kernels/map/tables.cuh"

namespace fastops::kernels {

template <typename To, typename From>
struct MaskAndScale : map::ReadsMask {
  using Out = To;
  using Inputs = std::tuple<From>;
  using M = MathBetween<To, From>;
  using Site = typename map::Tables<M, 1>::Site;
  DType to, from;
  map::Tables<M, 1> scale;

  template <int N>
  FASTOPS_DEVICE Vec<To, N> operator()(Site& site, const Vec<From, N>& grad) const {
    auto scales = Vec<M, N>::repeat(0);
    if (scale.template find<N>(site)) {
      scales = Vec<M, N>::repeat(site.values[0]);
    } else {
      scale.template for_each<N>(site, [&](int, const Vec<M, N>& values) { scales = values; });
    }
    Vec<M, N> passed = decode<M>(from, grad);
    passed.keep(site.mask_bits);
    return encode_float<To>(to, transform<M>([](M g, M s) { return g * s; }, passed, scales));
  }
};

Status scale_clamp_gradient(DType to, DType from, const map::Table& scale, const map::Call& call) {
  return dispatch_widths(to, from, [&](auto out, auto in) -> Status {
    if constexpr (sizeof(out) > 1 && sizeof(in) > 1 && (sizeof(out) == 8) == (sizeof(in) == 8)) {
      return map::run(MaskAndScale<decltype(out), decltype(in)>{{}, to, from, {call, {scale}}},
                      call);
    }
    throw std::logic_error("fastops: no gradient kernel has these widths");
  });
}

}  // namespace fastops::kernels
