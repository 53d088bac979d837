// Plans the kernels that read the input as one flat run: warp_rows, short_rows and slabs.
#pragma once

#include "kernels/reduce/plan_input.h"

namespace fastops::reduce {

std::optional<Pass> plan_flat_run(const Input& input);

}  // namespace fastops::reduce
