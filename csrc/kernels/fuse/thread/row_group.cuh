// The threads that share a row, and how they agree on its sum, maximum or minimum.
#pragma once

#include "kernels/core/indexer.cuh"
#include "kernels/fuse/interpreter/arithmetic.cuh"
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

  // The whole block must call this. The order of the folds depends only on the row group's size.
  template <ReduceOp kOp, typename M>
  FASTOPS_DEVICE M all_reduce(M value, char* partials) const {
    if (warps_ == 0) return reduce_lanes<kOp>(value, threads_.value());
    value = reduce_lanes<kOp>(value, kWarpSize);
    if (warps_ == 1) return value;

    const auto partial = [&](unsigned warp) -> M& {
      return *reinterpret_cast<M*>(partials + warp * 2 * kWarpPartialBytes);
    };
    const unsigned thread = fresh_thread_index(), warp = thread / kWarpSize;
    if (kCountersTakeRegisters) sync_block();
    if (thread % kWarpSize == 0) partial(warp) = value;
    sync_block();
    // A row group that shares its block has a power of two of warps.
    const int other = thread & warp_mask_;
    constexpr M kIdentity = identity<M>(kOp);
    value = other < warps_ ? partial((warp & ~warp_mask_) + other) : kIdentity;
    return reduce_lanes<kOp>(value, warps_);
  }

 private:
  template <ReduceOp kOp, typename M>
  static FASTOPS_DEVICE M reduce_lanes(M value, int count) {
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      if (distance >= count) break;
      value = combine<kOp>(value, shuffle_xor(value, distance));
    }
    return value;
  }

  Divisor threads_;
  int warps_;  // 0 for a part of one.
  int warp_mask_;
};

}  // namespace fastops::fuse
