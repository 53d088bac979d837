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
class TeamCells {
 public:
  FASTOPS_DEVICE TeamCells(const Slots<1>& slots, int offset)
      : place_(kCountersTakeRegisters ? offset : slots.place_of(offset)) {}

  // The first warp's cell for the next fold.
  FASTOPS_DEVICE char* take_turn(const Slots<1>& slots) {
    if (kCountersTakeRegisters) return shared_memory<char>() + place_;
    place_ ^= kCellBytes;
    return slots.own<char>(place_).address(0);
  }

 private:
  int place_;  // If it changes, it counts from the slots, whose address is in a register already.
};

class Team {
 public:
  explicit Team(const Teams& teams)
      : threads_(teams.threads),
        warps_(teams.threads / kWarpSize),
        warp_mask_(ceil_power_of_two(warps_) - 1) {}

  // The calling thread's team within its block, and its place in that.
  FASTOPS_DEVICE DivMod place() const { return threads_.divmod(fresh_thread_index()); }

  // The whole block must call this. The order of the folds depends only on the team's size.
  template <Fold kFold, typename M>
  FASTOPS_DEVICE M fold_all(M value, char* cells) const {
    if (warps_ == 0) return fold_lanes<kFold>(value, threads_.value());
    value = fold_lanes<kFold>(value, kWarpSize);
    if (warps_ == 1) return value;

    const auto cell = [&](unsigned warp) -> M& {
      return *reinterpret_cast<M*>(cells + warp * 2 * kCellBytes);
    };
    const unsigned thread = fresh_thread_index(), warp = thread / kWarpSize;
    if (kCountersTakeRegisters) sync_block();
    if (thread % kWarpSize == 0) cell(warp) = value;
    sync_block();
    // A team that shares its block has a power of two of warps.
    const int other = thread & warp_mask_;
    constexpr M kNeutral = neutral<M>(kFold);
    value = other < warps_ ? cell((warp & ~warp_mask_) + other) : kNeutral;
    return fold_lanes<kFold>(value, warps_);
  }

 private:
  template <Fold kFold, typename M>
  static FASTOPS_DEVICE M fold_lanes(M value, int count) {
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      if (distance >= count) break;
      value = fold<kFold>(value, shuffle_xor(value, distance));
    }
    return value;
  }

  Divisor threads_;
  int warps_;  // 0 for a part of one.
  int warp_mask_;
};

}  // namespace fastops::fuse
