// The threads that share a row, and how they agree on its sum, maximum or minimum.
#pragma once

#include "kernels/core/indexer.cuh"
#include "kernels/core/monoids.cuh"
#include "kernels/fuse/plan/row_groups.h"
#include "kernels/fuse/thread/slots.cuh"

namespace fastops::fuse {

// Shared memory in which the warps of a block meet. Each has two cells, and folds take turns with
// them. A warp can then write for the next while others still read the last, so one barrier does.
// Where there is no register to remember the turn in, a second barrier stands in for it.
class WarpPartials {
 public:
  FASTOPS_DEVICE WarpPartials(const Slots<1>& slots, int offset)
      : place_(kCountersTakeRegisters ? offset : slots.place_of(offset)) {}

  // The first warp's cell for the next fold.
  FASTOPS_DEVICE char* next_buffer(const Slots<1>& slots) {
    if (kCountersTakeRegisters) return shared_memory<char>() + place_;
    place_ ^= kWarpPartialBytes;
    return slots.own<char>(place_).address(0);
  }

 private:
  int place_;  // If it changes, it counts from the slots, whose address is in a register already.
};

class RowGroup {
 public:
  explicit RowGroup(const RowGroups& row_groups)
      : threads_(row_groups.threads),
        warps_(row_groups.threads / kWarpSize),
        warp_mask_(ceil_power_of_two(warps_) - 1) {}

  // The calling thread's row group within its block, and its place in that.
  FASTOPS_DEVICE DivMod place() const { return threads_.divmod(fresh_thread_index()); }

  // Gives every thread its row group's result. The whole block must call this. The order of
  // combining depends only on the row group's size.
  template <typename Monoid, typename M>
  FASTOPS_DEVICE M all_reduce(M value, char* partials) const {
    if (warps_ == 0) return warp_reduce<Monoid, /*kUnrolls=*/true>(value, threads_.value());
    value = warp_reduce<Monoid, true>(value, kWarpSize);
    if (warps_ == 1) return value;

    const auto partial = [&](unsigned warp) -> M& {
      return *reinterpret_cast<M*>(partials + warp * 2 * kWarpPartialBytes);
    };
    const unsigned thread = fresh_thread_index();
    if (kCountersTakeRegisters) sync_block();
    return block_reduce<Monoid, true>(value, thread, warps_, warp_mask_, partial);
  }

 private:
  Divisor threads_;
  int warps_;  // 0 for a part of one.
  int warp_mask_;
};

}  // namespace fastops::fuse
