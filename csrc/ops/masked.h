// Running a clamp-like op: one whose gradient is the incoming one times a constant, or zero, so
// that one bit per element is all that backward needs.
#pragma once

#include "ops/map_call.h"

namespace fastops {

// Runs `kernel` on `inputs`, of which the first gets the gradient. `out` is a new tensor or that
// input; or else an `out=` argument that check_out() has passed.
Outcome run_masked(Op op, const at::Tensor& out, bool is_new, MapCall::Tensors inputs,
                   MapCall::Kernel kernel);

}  // namespace fastops
