// The elementwise engine: runs a functor (see chunk.cuh) with the kernel that the plan names.
#pragma once

#include "kernels/map/flat.cuh"
#include "kernels/map/rows.cuh"
#include "kernels/map/tile.cuh"

namespace fastops::map {

template <typename Op>
Status run(const Op& op, const Call& call) {
  const Problem& problem = call.problem;
  if (problem.mask_use == MaskUse::kWrite && call.plan.shares_mask_words) {
    const Status status = clear_bytes(problem.mask, mask_bytes(problem.layout.numel()), call.queue);
    if (status != kSuccess) return status;
  }
  switch (call.plan.kernel) {
    case Kernel::kFlat: return launch_flat(op, call);
    case Kernel::kTile: return launch_tile(op, call);
    default: return launch_rows(op, call);
  }
}

}  // namespace fastops::map
