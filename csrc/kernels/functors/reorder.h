// A reduction whose output is ordered very unlike its input takes both engines: it sums into a
// temporary in the input's order, and copies that.
#pragma once

#include <functional>

#include "kernels/reduce/problem.h"

namespace fastops::kernels {

// Calls `run` with the problem, or where it is faster, with one that writes to a temporary.
Status run_in_best_order(const reduce::Problem& problem, const Context& context,
                         const std::function<Status(const reduce::Problem&)>& run);

}  // namespace fastops::kernels
