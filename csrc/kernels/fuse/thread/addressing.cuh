// Where an operand has the elements of a piece.
#pragma once

#include "kernels/core/indexer.cuh"

namespace fastops::fuse {

class Addressing : Indexer<int, 1, kMaxPieceRank> {
 public:
  using Indexer::Indexer;
  using Indexer::linear_stride;
  using Indexer::rank;

  constexpr bool is_flat() const { return linear_stride() == 1 && is_linear(); }

  // Turns elements' numbers into their offsets. An absent term costs less here than a branch,
  // unless the rank is known.
  template <int kRank = 0, int kCount>
  FASTOPS_DEVICE void find(int (&numbers)[kCount]) const {
    Result offsets[kCount];
    add_offsets</*kBranchless=*/kRank == 0, kRank>(numbers, offsets);
#pragma unroll
    for (int i = 0; i < kCount; ++i) numbers[i] = offsets[i].of[0];
  }
};

}  // namespace fastops::fuse
