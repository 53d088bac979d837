// The elementwise engine: runs a functor (see functor.cuh) with the kernel that the plan names.
#pragma once

#include "kernels/map/flat.cuh"
#include "kernels/map/repeat.cuh"
#include "kernels/map/rows.cuh"
#include "kernels/map/strided.cuh"
#include "kernels/map/tile.cuh"

namespace fastops::map {

template <typename Op>
constexpr Repertoire repertoire_of() {
  const bool vectors = !kIs<Op, SeldomUsed>, tiles = !kIs<Op, SeldomTransposed>;
  const bool ignores_site = !kIs<Op, ReadsMask> && !kHasTables<Op>;
  return {vectors, vectors && kInputs<Op> == 1 && kLanes<Op> > kMaxScalarLanes && ignores_site,
          tiles, tiles && kInputs<Op> == 1};
}

template <typename Op>
Status run(const Op& op, const Call& call) {
  constexpr Repertoire kHas = repertoire_of<Op>();
  const Plan& plan = call.plan = make_plan(call.problem, kHas, call.flat_threads);
  const Mask& mask = call.problem.mask;
  if (mask.unwritten_bytes && plan.shares_mask_words) {
    const Status status =
        clear_bytes(mask.data + mask.first_bit / 8, mask.unwritten_bytes, call.queue);
    if (status != kSuccess) return status;
  }
  if constexpr (kHas.vectors) {
    if (plan.kernel == Kernel::kFlat) return launch_flat(op, call);

    if (plan.kernel == Kernel::kAlignedRows) return launch_strided<Op, kLanes<Op>>(op, call);
  }
  if constexpr (kHas.vectors && kLanes<Op> > kMaxScalarLanes) {
    if (plan.kernel == Kernel::kRows) return launch_rows(op, call);
  }
  if constexpr (kHas.repeats) {
    if (plan.kernel == Kernel::kRepeat) return launch_repeat(op, call);
  }
  if constexpr (kHas.packed_tiles) {
    if (plan.tile.packed_write_period) return launch_tile<Op, true>(op, call);
  }
  if constexpr (kHas.tiles) {
    if (plan.kernel == Kernel::kTile) return launch_tile<Op, false>(op, call);
  }
  return launch_strided<Op, 1>(op, call);
}

}  // namespace fastops::map
