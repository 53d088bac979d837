// What it costs to read inputs an element at a time, against which the planner weighs the kernels
// that do otherwise. These are estimates, in cycles of one SM of an H200.
#pragma once

#include "kernels/map/problem.h"

namespace fastops::map {

// For the whole call on the kernel of that name, as if one SM ran it all.
int64_t strided_cycles(const Problem& problem);
int64_t quads_cycles(const Problem& problem);

// Whether a thread should fill a vector of `lanes` from the inputs whose rows have steps.
// That saves instructions, but spreads a warp's loads over `lanes` times as many cache lines.
bool gathers_vectors_faster(const Problem& problem, int lanes);

}  // namespace fastops::map
