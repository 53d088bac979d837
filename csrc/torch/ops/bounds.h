// Turns a clamp's scalar bounds into the numbers that make our kernels agree with PyTorch's.
#pragma once

#include "runtime/op.h"

namespace fastops {

// PyTorch's clamps and its activations differ at ties, at NaN, and on a float bound for integers.
enum class BoundRule { kAsClamp, kAsActivation };

// Each returns nothing for a bound on which PyTorch promotes, wraps, fills with NaN or raises.

std::optional<kernels::FloatBounds> float_bounds(BoundRule rule, DType dtype, const Bound& low,
                                                 const Bound& high);

// For a fused op, whose clamp works on values of this dtype that were widened for arithmetic.
inline std::optional<kernels::FloatBounds> fused_bounds(DType dtype, const Bound& low,
                                                        const Bound& high) {
  return float_bounds(BoundRule::kAsClamp, math_dtype(dtype), low, high);
}

// Empties the interval in which the gradient passes.
inline void stop_gradient(kernels::FloatBounds& bounds) {
  // The least positive number of any float dtype, and zero.
  bounds.pass_low = 1;
  bounds.pass_high = 0;
}

// `grad` where that clamp of `x` passes it, and else 0, from torch operators. `x` may have any
// dtype, since a saved-tensor hook may have changed it.
at::Tensor pass_in_torch(const at::Tensor& grad, const at::Tensor& x, const Bound& low,
                         const Bound& high);

std::optional<kernels::IntegerBounds> integer_bounds(BoundRule rule, DType dtype, const Bound& low,
                                                     const Bound& high);

}  // namespace fastops
