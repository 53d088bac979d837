// Used when the fastest dimension is reduced. A group of threads, from one lane to a block, sums
// each output or a share of it.
//
// An output's terms are one or more contiguous segments. Each is read as the aligned vectors that
// cover it, and the lanes that overhang its ends are left out of the sum.
#pragma once

#include "kernels/reduce/operands.cuh"

namespace fastops::reduce {

template <typename Op>
struct RowsParams {
  Operands<Op> operands;
  int64_t length;  // Of a segment, in elements.
  int64_t step;
  int64_t split_stride;
  uint32_t tiles, shares;
  uint32_t steps, share;  // A step is one batch by each of the `along` threads.
  int along_log2, group_log2;
  Divisor splits;
  Divisor segment_steps;
  Indexer<2> output_offsets;
  Indexer<1> segment_offset;
};

// The sum of a thread's batch: vectors `first`, `first + along`, ... of a segment.
template <int N, typename Op>
FASTOPS_DEVICE Sum<Op> sum_row_batch(const RowsParams<Op>& p, const typename Op::In* segment,
                                     uint32_t first) {
  using T = typename Op::In;
  const int spacing = N << p.along_log2;
  const int64_t start = int64_t{first} * N - misalignment<N>(segment);
  const int skipped = start < 0 ? -start : 0;
  const int remaining = at_most<int64_t>(p.length - start, kBatch * spacing);
  const int64_t step = N == 1 ? p.step : 1;
  const T* from = segment + start * step;
  const bool inside = N == 1 || p.operands.in.holds(from, (remaining + N - 1) & -N);

  Vec<T, N> batch[kBatch];
  if (inside) {
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      if (u * spacing < remaining) batch[u] = Vec<T, N>::load(from + u * spacing * step);
    }
  } else {
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      const T* vector = from + u * spacing;
      if (u * spacing >= remaining) break;
      batch[u] = p.operands.in.holds(vector, N) ? Vec<T, N>::load(vector)
                                                : p.operands.in.template load_clipped<N>(vector);
    }
  }

  return sum_in_pairs<kBatch>([&](int u) -> Sum<Op> {
    const int begin = u == 0 ? skipped : 0;
    const int end = remaining - u * spacing;
    if (end <= 0) return 0;
    if (begin == 0 && end >= N)
      return sum_in_pairs<N>([&](int i) { return p.operands.op(batch[u][i]); });
    return sum_in_pairs<N>(
        [&](int i) { return i >= begin && i < end ? p.operands.op(batch[u][i]) : 0; });
  });
}

// The sum over a group of neighbouring threads, valid in the first of them.
template <typename S>
FASTOPS_DEVICE S sum_across_group(S value, int group) {
  value = sum_across_lanes(value, at_most(group, kWarpSize));
  if (group <= kWarpSize) return value;
  S* warp_sums = shared_memory<S>();
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  if (lane == 0) warp_sums[warp] = value;
  sync_block();
  if ((threadIdx.x & (group - 1)) >= kWarpSize) return value;
  const int warps = group / kWarpSize;
  return sum_across_lanes(lane < warps ? warp_sums[warp + lane] : 0, warps);
}

template <typename Op, int N>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    reduce_rows(const __grid_constant__ RowsParams<Op> p) {
  p.operands.order_passes();
  const int group = 1 << p.group_log2;
  const int member = threadIdx.x & (group - 1);
  const int x = member & ((1 << p.along_log2) - 1), y = member >> p.along_log2;
  for (uint32_t tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    if (tile != blockIdx.x && group > kWarpSize) sync_block();
    const uint32_t index = tile * (kThreads >> p.group_log2) + (threadIdx.x >> p.group_log2);
    const DivMod share = p.splits.divmod(index);
    const Offsets<2> at = p.output_offsets(share.quotient);
    const uint32_t begin = share.remainder * p.share;
    const uint32_t end = index < p.shares ? at_most(begin + p.share, p.steps) : 0;

    Sum<Op> sum = 0;
#pragma unroll 1
    for (uint32_t s = begin + y; s < end; s += group >> p.along_log2) {
      const DivMod step = p.segment_steps.divmod(s);
      const auto* segment =
          p.operands.in.begin + p.segment_offset(step.quotient, {{at.of[kIn]}}).of[0];
      sum += sum_row_batch<N>(p, segment, (step.remainder * kBatch << p.along_log2) + x);
    }
    sum = sum_across_group(sum, group);
    if (member == 0 && index < p.shares)
      p.operands.out.store(sum, at.of[kOut] + share.remainder * p.split_stride);
  }
}

template <typename Op>
Status launch_rows(const Operands<Op>& operands, const Pass& pass, const Queue& queue) {
  const int64_t segment_steps = ceil_div<int64_t>(pass.vectors, pass.along * kBatch);
  RowsParams<Op> p{operands, pass.inner.size, pass.inner.stride[kIn], pass.split_stride};
  p.tiles = pass.grid.tiles;
  p.shares = pass.kept.numel() * pass.splits;
  p.steps = segment_steps * pass.reduced.numel();
  p.share = pass.share;
  p.along_log2 = __builtin_ctz(pass.along);
  p.group_log2 = __builtin_ctz(pass.along * pass.across);
  p.splits = Divisor(pass.splits);
  p.segment_steps = Divisor(segment_steps);
  p.output_offsets = Indexer<2>(pass.kept);
  p.segment_offset = Indexer<1>(pass.reduced);
  constexpr int N = kLanesOf<typename Op::In>;
  return launch(pass.lanes == 1 ? reduce_rows<Op, 1> : reduce_rows<Op, N>, pass.grid, queue, p);
}

}  // namespace fastops::reduce
