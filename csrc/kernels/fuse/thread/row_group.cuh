// The threads that share a row, and how they reduce it.
#pragma once

#include "kernels/core/indexer.cuh"
#include "kernels/core/monoids.cuh"
#include "kernels/fuse/plan/row_groups.h"
#include "kernels/fuse/thread/slots.cuh"

namespace fastops::fuse {

// Shared memory for one partial result from each warp of a block. If it is double-buffered, a warp
// may write for the next reduction while others still read the last, and each needs one barrier.
// That takes a register for the buffer's index. Without it, a second barrier is needed.
class WarpPartials {
 public:
  FASTOPS_DEVICE WarpPartials(const Slots<1>& slots, int offset, bool is_double_buffered)
      : is_double_buffered_(is_double_buffered),
        place_(is_double_buffered ? slots.place_of(offset) : offset) {}

  FASTOPS_DEVICE bool is_double_buffered() const { return is_double_buffered_; }

  // The first warp's partial result, for the next reduction.
  FASTOPS_DEVICE char* next_buffer(const Slots<1>& slots) {
    if (!is_double_buffered_) return shared_memory<char>() + place_;
    place_ ^= kWarpPartialBytes;
    return slots.own<char>(place_).address(0);
  }

 private:
  const bool is_double_buffered_;
  int place_;  // When double-buffered, relative to the slots, whose address has a register.
};

class RowGroup {
 public:
  explicit RowGroup(const RowGroups& groups)
      : threads_(groups.threads),
        warps_(groups.threads / kWarpSize),
        warp_mask_(ceil_power_of_two(warps_) - 1) {}

  // The calling thread's row group within its block, and its place in that.
  FASTOPS_DEVICE DivMod place() const { return threads_.divmod(fresh_thread_index()); }

  // Gives every thread its row group's result. The whole block must call this. The order of
  // combining depends only on the row group's size.
  template <typename Monoid, typename M>
  FASTOPS_DEVICE M all_reduce(M value, WarpPartials& buffers, const Slots<1>& slots) const {
    char* const partials = buffers.next_buffer(slots);
    if (warps_ == 0) return warp_reduce<Monoid, /*kUnrolls=*/true>(value, threads_.value());
    value = warp_reduce<Monoid, true>(value, kWarpSize);
    if (warps_ == 1) return value;

    const auto partial = [&](unsigned warp) -> M& {
      return *reinterpret_cast<M*>(partials + warp * 2 * kWarpPartialBytes);
    };
    const unsigned thread = fresh_thread_index();
    if (!buffers.is_double_buffered()) sync_block();
    return block_reduce<Monoid, true>(value, thread, warps_, warp_mask_, partial);
  }

 private:
  Divisor threads_;
  int warps_;  // 0 if the group is a part of one warp.
  int warp_mask_;
};

}  // namespace fastops::fuse
