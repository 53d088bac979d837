// Turns a clamp's scalar bounds into the numbers that make our kernels agree with PyTorch's.
#pragma once

#include <utility>

#include "kernels/kernels.h"
#include "ops/ops.h"

namespace fastops {

// Each returns nothing for a bound on which PyTorch promotes, wraps, fills with NaN or raises.

std::optional<kernels::FloatBounds> float_bounds(Op op, DType dtype, const Bound& low,
                                                 const Bound& high);

std::optional<std::pair<int64_t, int64_t>> integer_bounds(Op op, DType dtype, const Bound& low,
                                                          const Bound& high);

}  // namespace fastops
