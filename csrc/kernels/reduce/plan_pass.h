// Chooses the kernel for one launch of the reduction engine. plan.cpp puts these together.
#pragma once

#include "kernels/reduce/plan_input.h"

namespace fastops::reduce {

Pass plan_pass(const Input& input);

}  // namespace fastops::reduce
