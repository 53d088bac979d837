// A clamp that is one step of a fused op, in that op's arithmetic type.
#pragma once

#include "kernels/api.h"
#include "kernels/core/pack.cuh"

namespace fastops::kernels {

template <typename M>
struct FusedClamp {
  M low, high, pass_low, pass_high;

  // From bounds in the dtype M.
  explicit FusedClamp(const FloatBounds& b)
      : low(make_pack<M>(b.low)),
        high(make_pack<M>(b.high)),
        pass_low(make_pack<M>(b.pass_low)),
        pass_high(make_pack<M>(b.pass_high)) {}

  FASTOPS_DEVICE M clamp(M x) const { return minimum(maximum(x, low), high); }
  FASTOPS_DEVICE bool passes(M x) const { return pass_low <= x && x <= pass_high; }
};

}  // namespace fastops::kernels
