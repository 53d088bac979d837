// Used when the fastest dimension is reduced. A group of threads, from one lane to a block, sums
// each output or a share of it.
//
// An output's terms are one or more segments. Each is read as the aligned vectors inside it, in
// pieces, and the few elements before and after those are read singly.
#pragma once

#include "kernels/reduce/operands.cuh"

namespace fastops::reduce {

template <typename Op>
struct RowsParams {
  Operands<Op> operands;
  int64_t length;  // Of a segment, in elements.
  int64_t step;
  int64_t split_stride;
  int tiles, shares;
  int pieces, share;
  int piece_vectors;
  int along_log2, group_log2;
  bool has_edges;
  bool has_long_batches;
  Divisor splits;
  Divisor segment_pieces;
  Indexer<int64_t, 2> output_offsets;
  Indexer<int64_t, 1> segment_offset;
};

// The sum of every `along`-th of `count` vectors.
template <int N, typename Op>
FASTOPS_DEVICE Sum<Op> sum_vectors(const RowsParams<Op>& p, const typename Op::In* from,
                                   int count) {
  using Vector = Vec<typename Op::In, N>;
  const int along = 1 << p.along_log2;
  const int64_t spacing = N == 1 ? along * p.step : along * N;
  Sum<Op> sum = 0;
  Vector batch[kBatch];
#pragma unroll 1
  for (; N > 2 && p.has_long_batches && count > (kLongBatch - 1) * along;
       count -= kLongBatch * along, from += kLongBatch * spacing) {
    Vector long_batch[kLongBatch];
#pragma unroll
    for (int u = 0; u < kLongBatch; ++u) long_batch[u] = load_terms<true, N>(from + u * spacing);
    sum +=
        sum_in_pairs<kLongBatch>([&](int u) { return sum_vector(p.operands.op, long_batch[u]); });
  }
#pragma unroll 1
  for (; count > (kBatch - 1) * along; count -= kBatch * along, from += kBatch * spacing) {
#pragma unroll
    for (int u = 0; u < kBatch; ++u) batch[u] = Vector::load(from + u * spacing);
    sum += sum_in_pairs<kBatch>([&](int u) { return sum_vector(p.operands.op, batch[u]); });
  }
  if (count <= 0) return sum;
#pragma unroll
  for (int u = 0; u < kBatch - 1; ++u) {
    if (u * along < count) batch[u] = Vector::load(from + u * spacing);
  }
#pragma unroll
  for (int u = 0; u < kBatch - 1; ++u) {
    if (u * along < count) sum += sum_vector(p.operands.op, batch[u]);
  }
  return sum;
}

// Thread x's part of one piece of a segment. The first piece also has the edges.
template <int N, typename Op>
FASTOPS_DEVICE Sum<Op> sum_piece(const RowsParams<Op>& p, const typename Op::In* segment, int piece,
                                 int x) {
  using T = typename Op::In;
  const int head = at_most<int64_t>(-misalignment<N>(segment) & (N - 1), p.length);
  const uint64_t body = p.length - head;
  const int first = piece * p.piece_vectors;
  const int count = at_most(static_cast<int>(body / N) - first, p.piece_vectors) - x;
  const T* from = segment + head + (first + x) * (N == 1 ? p.step : N);
  if (N == 1 || !p.has_edges || piece > 0) return sum_vectors<N>(p, from, count);

  // The first round of the edges is in flight while the vectors are read.
  const int tail = body % N;
  const T* after = segment + p.length - tail;
  const T first_head = x < head ? segment[x] : T{}, first_tail = x < tail ? after[x] : T{};
  Sum<Op> sum = sum_vectors<N>(p, from, count);
  if (x < head) sum += p.operands.op(first_head);
  if (x < tail) sum += p.operands.op(first_tail);
#pragma unroll 1
  for (int i = x + (1 << p.along_log2); i < at_least(head, tail); i += 1 << p.along_log2) {
    sum += (i < head ? p.operands.op(segment[i]) : 0) + (i < tail ? p.operands.op(after[i]) : 0);
  }
  return sum;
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
#pragma unroll 1
  for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    if (tile != blockIdx.x && group > kWarpSize) sync_block();
    const int index = tile * (kThreads >> p.group_log2) + (threadIdx.x >> p.group_log2);
    const auto [output, split] = p.splits.divmod(index);
    const auto at = p.output_offsets(output);
    const int begin = split * p.share;
    const int end = index < p.shares ? begin + at_most(p.share, p.pieces - begin) : 0;

    Sum<Op> sum = 0;
#pragma unroll 1
    for (int i = begin + y; i < end; i += group >> p.along_log2) {
      const auto [segment, piece] = p.segment_pieces.divmod(i);
      sum += sum_piece<N>(p, p.operands.in.data + p.segment_offset(segment, {{at.of[kIn]}}).of[0],
                          piece, x);
    }
    sum = sum_across_group(sum, group);
    if (member == 0 && index < p.shares) {
      p.operands.out.store(sum, at.of[kOut] + split * p.split_stride);
    }
  }
}

template <typename Op>
Status launch_rows(const Operands<Op>& operands, const Pass& pass, const Queue& queue) {
  const int64_t segment_pieces = ceil_div<int64_t>(pass.vectors, pass.piece_vectors);
  RowsParams<Op> p{operands, pass.inner.size, pass.inner.stride[kIn], pass.split_stride};
  p.tiles = pass.grid.tiles;
  p.shares = pass.kept.numel() * pass.splits;
  p.pieces = segment_pieces * pass.reduced.numel();
  p.share = pass.share;
  p.piece_vectors = pass.piece_vectors;
  p.along_log2 = __builtin_ctz(pass.along);
  p.group_log2 = __builtin_ctz(pass.along * pass.across);
  p.has_edges = !pass.aligned;
  p.has_long_batches = pass.has_long_batches;
  p.splits = Divisor(pass.splits);
  p.segment_pieces = Divisor(segment_pieces);
  p.output_offsets = decltype(p.output_offsets)(pass.kept);
  p.segment_offset = decltype(p.segment_offset)(pass.reduced);
  constexpr int N = kLanesOf<typename Op::In>;
  return launch(pass.lanes == 1 ? reduce_rows<Op, 1> : reduce_rows<Op, N>, pass.grid, queue, p);
}

}  // namespace fastops::reduce
