// Adds the partial sums of neighbouring threads, in a fixed order.
#pragma once

#include "kernels/core/monoids.cuh"

namespace fastops::fuse {

// `threads` is a power of two. If that is more than a warp, the whole block must call this, and
// `scratch` must be shared memory with an element for each warp.
FASTOPS_DEVICE double group_sum(double own, int thread, int threads, double* scratch) {
  double sum = warp_reduce<Sum<double>>(own, at_most(threads, kWarpSize));
  if (const int warps = threads / kWarpSize; warps > 1) {
    const auto partial = [&](int warp) -> double& { return scratch[warp]; };
    sum = block_reduce<Sum<double>>(sum, thread, warps, warps - 1, partial);
    sync_block();
  }
  return sum;
}

}  // namespace fastops::fuse
