// The elementwise engine: runs a functor (see chunk.cuh) with the kernel that the plan names.
#pragma once

#include "kernels/map/flat.cuh"
#include "kernels/map/repeat.cuh"
#include "kernels/map/rows.cuh"
#include "kernels/map/strided.cuh"
#include "kernels/map/tile.cuh"

namespace fastops::map {

template <typename Op>
Status run(const Op& op, const Call& call) {
  const Mask& mask = call.problem.mask;
  if (mask.unwritten_bytes && call.plan.shares_mask_words) {
    const Status status = clear_bytes(mask.data, mask.unwritten_bytes, call.queue);
    if (status != kSuccess) return status;
  }
  if constexpr (kInputs<Op> == 1 && kLanes<Op> > 2 && !kIs<Op, ReadsMask>) {
    if (call.plan.kernel == Kernel::kRepeat) return launch_repeat(op, call);
  }
  switch (call.plan.kernel) {
    case Kernel::kFlat: return launch_flat(op, call);
    case Kernel::kTile: return launch_tile(op, call);
    case Kernel::kRows: return launch_rows(op, call);
    default: return launch_strided(op, call);
  }
}

}  // namespace fastops::map
