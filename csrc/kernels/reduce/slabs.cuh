// Used for a dense input of many small (reduced, inner) slabs that are not whole vectors, such as
// rows of 3 or 49. A block copies a flat run of slabs to shared memory, and sums from there.
#pragma once

#include "kernels/reduce/operands.cuh"

namespace fastops::reduce {

template <typename Op>
struct SlabsParams {
  Operands<Op> operands;
  int64_t out_step;
  uint32_t tiles, slabs, slabs_per_tile;
  int terms;
  int across_log2;
  Divisor width;
  Indexer<1> slab_output;
};

// The sum of `count` elements that lie `step` apart.
template <typename Op>
FASTOPS_DEVICE Sum<Op> sum_staged(const Op& op, const typename Op::In* from, int step, int count) {
  Sum<Op> sum = 0;
#pragma unroll 2
  for (; count >= kBatch; count -= kBatch, from += kBatch * step) {
    sum += sum_in_pairs<kBatch>([&](int i) { return op(from[i * step]); });
  }
#pragma unroll
  for (int i = 0; i < kBatch - 1; ++i) {
    if (i < count) sum += op(from[i * step]);
  }
  return sum;
}

template <typename Op>
__global__ void __launch_bounds__(kThreads)
    reduce_slabs(const __grid_constant__ SlabsParams<Op> p) {
  using T = typename Op::In;
  constexpr int N = kLanesOf<T>;
  p.operands.order_passes();
  const int width = p.width.value(), slab_size = p.terms * width;
  const int across = 1 << p.across_log2, member = threadIdx.x & (across - 1);
  const int own_terms = (p.terms - member + across - 1) >> p.across_log2;
  for (uint32_t tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    if (tile != blockIdx.x) sync_block();
    const uint32_t first_slab = tile * p.slabs_per_tile;
    const int slabs = at_most(p.slabs_per_tile, p.slabs - first_slab);
    const T* source = p.operands.in.begin + int64_t{first_slab} * slab_size;
    const int shift = misalignment<N>(source);
    for (int i = threadIdx.x * N; i < shift + slabs * slab_size; i += kThreads * N) {
      p.operands.in.stage(shared_memory<T>() + i, source - shift + i);
    }
    finish_staging();

    const T* staged = shared_memory<T>() + shift + member * width;
    for (int first = 0; first < slabs * width; first += kThreads >> p.across_log2) {
      const int output = first + (threadIdx.x >> p.across_log2);
      const bool exists = output < slabs * width;
      const DivMod at = p.width.divmod(output);
      const T* from = staged + at.quotient * slab_size + at.remainder;
      const Sum<Op> sum = sum_across_lanes(
          sum_staged(p.operands.op, from, across * width, exists ? own_terms : 0), across);
      if (exists && member == 0) {
        p.operands.out.store(
            sum, p.slab_output(first_slab + at.quotient).of[0] + at.remainder * p.out_step);
      }
    }
  }
}

template <typename Op>
Status launch_slabs(const Operands<Op>& operands, const Pass& pass, const Queue& queue) {
  SlabsParams<Op> p{operands, pass.inner.stride[kOut]};
  p.tiles = pass.grid.tiles;
  p.slabs = pass.kept.numel();
  p.slabs_per_tile = pass.slabs_per_tile;
  p.terms = pass.reduced.numel();
  p.across_log2 = __builtin_ctz(pass.across);
  p.width = Divisor(pass.inner.size);
  p.slab_output = Indexer<1>(pass.kept, kOut);
  return launch(reduce_slabs<Op>, pass.grid, queue, p);
}

}  // namespace fastops::reduce
