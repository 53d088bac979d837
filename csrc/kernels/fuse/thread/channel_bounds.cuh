// Which of a thread's elements are in bounds, for a program with channels.
#pragma once

#include "kernels/core/math.cuh"
#include "kernels/fuse/plan/channel_memory.h"

namespace fastops::fuse {

// Of a thread's vectors in one iteration.
struct VectorSpacing {
  VectorSpacing(int vec_size, int step)
      : vec_size(vec_size), step(step), span((kChannelElements / vec_size - 1) * step + vec_size) {}

  int vec_size;
  int step;  // From one to the next.
  int span;  // From the first element to past the last.
};

struct ChannelBounds {
  const VectorSpacing& spacing;
  int left;

  FASTOPS_DEVICE bool has_any() const { return optimization_barrier(left) > 0; }
  FASTOPS_DEVICE bool has_whole_tile() const { return spacing.span <= optimization_barrier(left); }

  // They are a prefix.
  FASTOPS_DEVICE auto test() const {
    int count = 0;
#pragma unroll 1
    for (int own = optimization_barrier(left); own > 0 && count < kChannelElements;
         own -= spacing.step) {
      count += at_most(own, spacing.vec_size);
    }
    return [count](int i) { return i < count; };
  }
};

}  // namespace fastops::fuse
