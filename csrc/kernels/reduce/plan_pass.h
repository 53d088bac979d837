// Chooses the kernel for one launch of the reduction engine. plan.cpp puts these together.
#pragma once

#include "kernels/reduce/plan_input.h"

namespace fastops::reduce {

// Whether a large call has few terms for each output, and is faster with no vectors.
bool prefers_direct(const Input& input);

Pass plan_pass(const Input& input);

}  // namespace fastops::reduce
