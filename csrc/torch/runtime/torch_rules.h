// Where PyTorch's results depend on its version. An extension is tied to the torch it was built
// against, so buildlib/torch_rules.py asks that torch and defines these macros.
#pragma once

#include "kernels/api.h"

namespace fastops::torch_rules {

// Whether clamp's gradient passes where x equals a bound that is a number.
constexpr bool kClampPassesTies = FASTOPS_CLAMP_PASSES_TIES;

// Whether the gradient with tensor bounds is `low <= x <= high`. Otherwise it takes more than a
// bit.
constexpr bool kTensorClampNeedsOneBit = FASTOPS_TENSOR_CLAMP_NEEDS_ONE_BIT;

// Whether clamping -0.0 to a lower bound of 0.0 gives 0.0.
constexpr bool kClampOrdersZeros = FASTOPS_CLAMP_ORDERS_ZEROS;

constexpr CastRules kCasts{FASTOPS_E4M3_SATURATES, FASTOPS_DOUBLE_DOWNCASTS_THROUGH_FLOAT};

constexpr bool kMeanGradientIsView = FASTOPS_MEAN_GRADIENT_IS_VIEW;

}  // namespace fastops::torch_rules
