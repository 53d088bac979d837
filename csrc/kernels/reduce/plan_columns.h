// Plans the columns kernel.
#pragma once

#include "kernels/reduce/plan_input.h"

namespace fastops::reduce {

// With vectors of at most `vec_size`. If the fastest dimension is reduced, that must be 1: each
// output is then a column by itself.
Pass plan_columns(const Input& input, int vec_size);

// For an input whose fastest dimension is kept.
Pass plan_columns(const Input& input);

}  // namespace fastops::reduce
