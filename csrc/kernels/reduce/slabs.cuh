// Used for a dense input of many small (reduced, inner) slabs, such as rows of 3, 8 or 49. A block
// copies a flat run of slabs to shared memory, and sums from there.
#pragma once

#include "kernels/reduce/operands.cuh"

namespace fastops::reduce {

template <typename Op>
struct SlabsParams {
  Operands<Op> operands;
  int64_t out_step;
  int tiles, slabs, slabs_per_tile;
  int slab_size;
  int terms;  // In vectors of N.
  int across_log2;
  bool has_short_rows;  // Each thread has many outputs, which are contiguous.
  Divisor width;
  Indexer<int64_t, 1> slab_output;
};

// A thread sums kBatch rows at once, so that they share the cost of the loops and of the store.
template <int N, typename Op>
FASTOPS_DEVICE void sum_short_rows(const SlabsParams<Op>& p, const typename Op::In* staged,
                                   int first_slab, int slabs) {
#pragma unroll 1
  for (int row = threadIdx.x; row < slabs; row += kBatch * kThreads) {
    const int count = at_most((slabs - row + kThreads - 1) / kThreads, kBatch);
    const typename Op::In* from[kBatch];
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      from[u] = staged + (u < count ? row + u * kThreads : row) * p.slab_size;
    }
    Sum<Op> sums[kBatch] = {};
#pragma unroll 1
    for (int i = 0; i < p.slab_size; i += N) {
#pragma unroll
      for (int u = 0; u < kBatch; ++u) {
        sums[u] += sum_vector(p.operands.op, Vec<typename Op::In, N>::load(from[u] + i));
      }
    }
    p.operands.out.store(sums, first_slab + row, kThreads, count);
  }
}

template <int N, typename Op>
FASTOPS_DEVICE void sum_slabs(const SlabsParams<Op>& p, const typename Op::In* staged,
                              int first_slab, int slabs) {
  const int width = p.width.value();
  const int across = 1 << p.across_log2, member = threadIdx.x & (across - 1);
  const int own_terms = (p.terms - member + across - 1) >> p.across_log2;
#pragma unroll 1
  for (int first = 0; first < slabs * width; first += kThreads >> p.across_log2) {
    const int output = first + (threadIdx.x >> p.across_log2);
    const bool exists = output < slabs * width;
    const auto [slab, column] = p.width.divmod(output);
    const auto* from = staged + slab * p.slab_size + column + member * width * N;
    const auto term = [&](const auto* at) {
      return sum_vector(p.operands.op, Vec<typename Op::In, N>::load(at));
    };
    const Sum<Op> sum = sum_across_lanes(
        sum_staged(term, from, across * width * N, exists ? own_terms : 0), across);
    if (exists && member == 0) {
      p.operands.out.store(sum, p.slab_output(first_slab + slab).of[0] + column * p.out_step);
    }
  }
}

// Rows that are whole vectors are read from shared memory as such; otherwise N is 1.
template <typename Op, int N>
__global__ void __launch_bounds__(kThreads)
    reduce_slabs(const __grid_constant__ SlabsParams<Op> p) {
  using T = typename Op::In;
  constexpr int kLanes = kLanesOf<T>;
  p.operands.order_passes();
#pragma unroll 1
  for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    if (tile != blockIdx.x) sync_block();
    const int first_slab = tile * p.slabs_per_tile;
    const int slabs = at_most(p.slabs_per_tile, p.slabs - first_slab);
    const int64_t start = int64_t{first_slab} * p.slab_size;
    const int shift = misalignment<kLanes>(p.operands.in.data + start);
    const int length = shift + slabs * p.slab_size;
    T* staged = shared_memory<T>();
    if (p.operands.in.holds(start - shift, length + kLanes)) {
      const T* from = p.operands.in.data + start - shift;
#pragma unroll 4
      for (int i = threadIdx.x * kLanes; i < length; i += kThreads * kLanes) {
        start_staging</*kThroughL1=*/false>(staged + i, from + i);
      }
    } else {
#pragma unroll 1
      for (int i = threadIdx.x * kLanes; i < length; i += kThreads * kLanes) {
        p.operands.in.stage(staged + i, start - shift + i);
      }
    }
    finish_staging();
    p.has_short_rows ? sum_short_rows<N>(p, staged + shift, first_slab, slabs)
                     : sum_slabs<N>(p, staged + shift, first_slab, slabs);
  }
}

template <typename Op>
Status launch_slabs(const Operands<Op>& operands, const Pass& pass, const Queue& queue) {
  SlabsParams<Op> p{operands, pass.inner.stride[kOut]};
  p.tiles = pass.grid.tiles;
  p.slabs = pass.kept.numel();
  p.slabs_per_tile = pass.slabs_per_tile;
  p.slab_size = pass.reduced.numel() * pass.inner.size;
  p.terms = pass.reduced.numel() / pass.lanes;
  p.across_log2 = __builtin_ctz(pass.across);
  p.has_short_rows =
      pass.inner.size == 1 && pass.kept.rank() == 1 && pass.slabs_per_tile > 2 * kThreads;
  p.width = Divisor(pass.inner.size);
  p.slab_output = decltype(p.slab_output)(pass.kept, kOut);
  constexpr int N = kLanesOf<typename Op::In>;
  return launch(pass.lanes == 1 ? reduce_slabs<Op, 1> : reduce_slabs<Op, N>, pass.grid, queue, p);
}

}  // namespace fastops::reduce
