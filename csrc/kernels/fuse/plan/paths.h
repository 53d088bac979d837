// Chooses the size of a launch's vectors, and each operand's way between memory and its slot.
#pragma once

#include "kernels/fuse/plan/plan.h"

namespace fastops::fuse {

bool is_broadcast(const Layout& layout);

// A vector is 16 bytes of the widest operand, so that a warp's accesses coalesce. A broadcast
// operand comes from the cache, and does not count. `plan` has the operands' layouts.
int choose_vec_size(const Problem& problem, const Plan& plan);

// Every vector starts at a multiple of `whole` elements, and a row ends only at such a multiple.
// The pointwise kernel has no `row_length`.
Path choose_path(const Operand& operand, const Layout& layout, int vec_size, int whole = 8,
                 int row_length = 0);

}  // namespace fastops::fuse
