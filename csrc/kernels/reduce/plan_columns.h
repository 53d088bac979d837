// Plans the columns kernel.
#pragma once

#include "kernels/reduce/plan_input.h"

namespace fastops::reduce {

// With vectors of at most `lanes`. If the fastest dimension is reduced, that must be 1: each output
// is then a column by itself.
Pass plan_columns(const Input& input, int lanes);

// For an input whose fastest dimension is kept.
Pass plan_columns(const Input& input);

}  // namespace fastops::reduce
