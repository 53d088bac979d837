// The threads that share a row, and how they agree on its sum, maximum or minimum.
#pragma once

#include "kernels/core/indexer.cuh"
#include "kernels/fuse/arithmetic.cuh"
#include "kernels/fuse/teams.h"

namespace fastops::fuse {

class Team {
 public:
  // Shared memory has kTeamCellBytes for it, from `cells_offset`.
  Team(const Teams& teams, int cells_offset)
      : threads_(teams.threads),
        warps_(teams.threads / kWarpSize),
        warp_mask_(ceil_power_of_two(warps_) - 1),
        cells_offset_(cells_offset) {}

  // The calling thread's team within its block, and its place in that.
  FASTOPS_DEVICE DivMod place() const { return threads_.divmod(fresh_thread_index()); }

  // The whole block must call this. The order of the folds depends only on the team's size.
  template <Fold kFold, typename M>
  FASTOPS_DEVICE M fold_all(M value) const {
    if (warps_ == 0) return fold_lanes<kFold>(value, threads_.value());
    value = fold_lanes<kFold>(value, kWarpSize);
    if (warps_ == 1) return value;

    M* const cells = reinterpret_cast<M*>(shared_memory<char>() + cells_offset_);
    const auto [team, member] = place();
    const int other = member & warp_mask_;
    if (member % unsigned{kWarpSize} == 0)
      cells[team * warps_ + member / unsigned{kWarpSize}] = value;
    sync_block();
    constexpr M kNeutral = neutral<M>(kFold);
    value = other < warps_ ? cells[team * warps_ + other] : kNeutral;
    sync_block();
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
  int cells_offset_;
};

}  // namespace fastops::fuse
