// How many lines, sectors and banks a walk over a layout touches. cost.cpp puts a price on these.
#pragma once

#include "kernels/map/problem.h"

namespace fastops::map {

// What DRAM must move, whichever kernel runs.
int64_t least_sectors(const Problem& problem);

// What it moves again if the inputs are read in the output's order, because the L2 has lost a
// sector before the rest of it is wanted.
int64_t refetched_sectors(const Problem& problem);

// The cycles that the L1 takes for a warp whose threads each load `vec_size` neighbours in the
// output, one at a time.
int64_t load_cycles(const Problem& problem, int operand, int vec_size);

// The wavefronts in which shared memory serves a warp that has a layout's first elements.
int wavefronts(const Layout& layout, int operand, int width);

}  // namespace fastops::map
