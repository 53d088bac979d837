// scale_clamp compiles in one file per width of the output, so that the build can use many cores.
#pragma once

#include "kernels/api.h"
#include "kernels/map/broadcast_params.cuh"

namespace fastops::kernels {

struct ScaleClampCall {
  DType to, from;
  map::BroadcastParam scale, bias;
  const ScaleClamp& options;
};

template <typename To>
Status scale_clamp_to(const ScaleClampCall& call, map::Problem& problem, const Context& context);

}  // namespace fastops::kernels
