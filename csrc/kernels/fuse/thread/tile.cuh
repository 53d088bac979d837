// Which elements a thread has at a time. They come in vectors of N, which are striped across its
// warp, or across the lanes that its row group has there:
//
//   | thread 0 | thread 1 | ... | thread 31 | thread 0 | thread 1 | ...
//    \______ everyone's vector 0 ________/   \__ vector 1
//
// A thread's element e is at position e % N in its vector e / N.
#pragma once

#include "kernels/core/math.cuh"

namespace fastops::fuse {

// The calling thread's part of a tile.
struct Share {
  int first;  // The number of the thread's first element.
  int left;   // An element is in bounds if it is less than this past the first.
};

// For the pointwise kernel. It may reach past `end`.
struct FlatTile {
  static constexpr bool kHasRows = false, kHasChannels = false;

  int first;  // Of the warp.
  int end;    // Of the piece's vectors.

  template <int N>
  FASTOPS_DEVICE Share share() const {
    const int own = optimization_barrier(first) + threadIdx.x % kWarpSize * N;
    return {own, end - own};
  }

  // From a thread's first element to one of its vectors.
  template <int N>
  FASTOPS_DEVICE int distance(int vector) const {
    return vector * kWarpSize * N;
  }

  // Whether its elements lie in no whole vector, so that every operand moves them one by one.
  FASTOPS_DEVICE bool is_edge() const { return false; }

  FASTOPS_DEVICE int within_piece(int number) const { return number; }
};

}  // namespace fastops::fuse
