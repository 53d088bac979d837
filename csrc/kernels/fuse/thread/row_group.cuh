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
    return slots.in_shared_memory().own<char>(place_).address(0);
  }

 private:
  const bool is_double_buffered_;
  int place_;  // When double-buffered, relative to the slots, whose address has a register.
};

class RowGroup {
 public:
  explicit RowGroup(const RowGroups& groups)
      : threads_(groups.threads),
        lanes_(groups.lanes()),
        parts_(groups.threads / lanes_),
        part_mask_(ceil_power_of_two(parts_) - 1),
        gap_((part_mask_ + 1) * lanes_ - groups.threads),
        doubled_(lanes_ < kWarpSize ? -lanes_ : 0) {}

  // The calling thread's row group within its block, and its place in that.
  FASTOPS_DEVICE DivMod place() const { return threads_.divmod(fresh_thread_index()); }

  // Gives every thread its row group's result. The whole block must call this. The order of
  // combining depends only on the row group's size.
  template <typename Monoid, typename M>
  FASTOPS_DEVICE M all_reduce(M value, WarpPartials& buffers, const Slots<1>& slots) const {
    char* const partials = buffers.next_buffer(slots);
    // Both are 0 unless the kernel is specialized.
    constexpr int kLanes = kSpecialization.lanes, kMostParts = kSpecialization.most_parts;
    const int doubled = !kIsSpecialized ? doubled_ : kLanes < kWarpSize ? -kLanes : 0;
    if (kMostParts ? kMostParts == 1 : parts_ == 1) {
      return warp_reduce<Monoid, /*kUnrolls=*/true>(value, kIsSpecialized ? kLanes : lanes_);
    }
    value = warp_reduce<Monoid, true>(value, kWarpSize / 2);
    if (!doubled) accumulate<Monoid>(value, shuffle_value(value, kWarpSize / 2));

    const auto partial = [&](unsigned warp) -> M& {
      return *reinterpret_cast<M*>(partials + warp * 2 * kWarpPartialBytes);
    };
    // A block has one or two such groups. This numbers its threads as if each part were a warp, and
    // each group started at a power of two.
    unsigned thread = fresh_thread_index();
    thread += thread < threads_.value() ? 0 : gap_;
    thread += thread & doubled;
    if (!buffers.is_double_buffered()) sync_block();
    const int parts = parts_;
    if constexpr (kMostParts > 0) assume(parts > kMostParts / 2), assume(parts <= kMostParts);
    return block_reduce<Monoid, true>(value, thread, parts,
                                      kMostParts ? kMostParts - 1 : part_mask_, partial);
  }

 private:
  Divisor threads_;
  int lanes_, parts_, part_mask_;  // A part is the lanes that reduce by shuffles.
  int gap_;                        // From a group's end to a power of two.
  int doubled_;                    // If parts are half-warps, the bits that count them.
};

}  // namespace fastops::fuse
