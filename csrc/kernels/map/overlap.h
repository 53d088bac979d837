// Whether an elementwise call's addresses are safe to work on in parallel.
#pragma once

#include "kernels/map/problem.h"

namespace fastops::map {

// Every operand is aligned to its elements, no two elements of the output are one, and an input
// either is the output or lies apart from it. The test is by address ranges, so it refuses some
// interleaved tensors that would be safe.
Reason check_addresses(const Problem& problem);

}  // namespace fastops::map
