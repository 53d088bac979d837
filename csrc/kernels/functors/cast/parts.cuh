// Casts compile in one file per width of the output, so that the build can use many cores.
#pragma once

#include "kernels/api.h"
#include "kernels/core/encode.cuh"
#include "kernels/map/problem.h"

namespace fastops::kernels {

template <typename To>
Status cast_to(const Encoding& to, DType from, map::Problem& problem, const Context& context);

}  // namespace fastops::kernels
