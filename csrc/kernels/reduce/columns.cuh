// Used when the fastest dimension is kept. A vector holds N different outputs, so a thread keeps N
// sums as it walks down the rows; threads that took other rows then combine in shared memory.
#pragma once

#include "kernels/reduce/operands.cuh"

namespace fastops::reduce {

template <typename Op>
struct ColumnsParams {
  Operands<Op> operands;
  int64_t width;  // In elements, before folding.
  int64_t in_step, out_step;
  int64_t split_stride;
  uint32_t tiles, items;  // An item is one vector of outputs.
  uint32_t rows, share;
  int across, first_distance;
  int fold;
  int leftover;  // Elements after the last whole folded row.
  Divisor along, item_tiles, row_vectors;
  Indexer<2> outer_offsets;
  Indexer<1> row_offset;
};

// Adds rows `first`, `first + across`, ... below `end`.
template <bool kAligned, int N, typename Op>
FASTOPS_DEVICE void add_column_batch(const ColumnsParams<Op>& p, const typename Op::In* top,
                                     uint32_t first, uint32_t end, Sum<Op> (&sums)[N]) {
  using T = typename Op::In;
  Window windows[kBatch];
#pragma unroll
  for (int u = 0; u < kBatch; ++u) {
    if (first + u * p.across >= end) break;
    const T* from = top + p.row_offset(first + u * p.across).of[0];
    if (kAligned) {
      windows[u].put(Vec<T, N>::load(from));
    } else if (Window::fits<N>(p.operands.in, from)) {
      windows[u].template load<N>(from);
    } else {
      windows[u].put(p.operands.in.template load_clipped<N>(from));
    }
  }
  Vec<T, N> rows[kBatch];
#pragma unroll
  for (int u = 0; u < kBatch; ++u) rows[u] = windows[u].template extract<T, N>();
  if (first + (kBatch - 1) * p.across < end) {
#pragma unroll
    for (int i = 0; i < N; ++i)
      sums[i] += sum_in_pairs<kBatch>([&](int u) { return p.operands.op(rows[u][i]); });
    return;
  }
#pragma unroll
  for (int u = 0; u < kBatch - 1; ++u) {
    if (first + u * p.across >= end) break;
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] += p.operands.op(rows[u][i]);
  }
}

template <typename S, int N>
FASTOPS_DEVICE void publish_sums(const S (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) shared_memory<S>()[i * kThreads + threadIdx.x] = sums[i];
}

// A tree over the threads with one `x`, which leaves the totals in the one with y == 0.
template <typename Op, int N>
FASTOPS_DEVICE void sum_across_rows(const ColumnsParams<Op>& p, int y, Sum<Op> (&sums)[N]) {
#pragma unroll 1
  for (int distance = p.first_distance; distance > 0; distance /= 2) {
    if (y >= distance && y < 2 * distance) publish_sums(sums);
    sync_block();
    if (y < distance && y + distance < p.across) {
      const Sum<Op>* partner = shared_memory<Sum<Op>>() + threadIdx.x + distance * p.along.value();
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += partner[i * kThreads];
    }
  }
}

// A folded row holds each output `fold` times.
template <typename Op, int N>
FASTOPS_DEVICE void store_unfolded(const ColumnsParams<Op>& p, int y, const Sum<Op> (&sums)[N],
                                   int64_t offset) {
  if (y == 0) publish_sums(sums);
  sync_block();
  const int width = p.width;
  for (int column = threadIdx.x; column < width; column += kThreads) {
    Sum<Op> sum = 0;
    for (unsigned i = column; i < p.fold * width; i += width)
      sum += shared_memory<Sum<Op>>()[i % N * kThreads + i / N];
    p.operands.out.store(sum, offset + column * p.out_step);
  }
}

template <typename Op, int N, bool kAligned>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    reduce_columns(const __grid_constant__ ColumnsParams<Op> p) {
  p.operands.order_passes();
  const DivMod thread = p.along.divmod(threadIdx.x);
  const int y = thread.quotient;
  for (uint32_t tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    if (tile != blockIdx.x) sync_block();
    const DivMod block = p.item_tiles.divmod(tile);
    const uint32_t split = block.quotient;
    const uint32_t item = block.remainder * p.along.value() + thread.remainder;
    const DivMod vector = p.row_vectors.divmod(item);
    const Offsets<2> at = p.outer_offsets(vector.quotient);
    const int64_t column = int64_t{vector.remainder} * N;
    const auto* top = p.operands.in.begin + at.of[kIn] + column * (N == 1 ? p.in_step : 1);
    const bool works = item < p.items && y < p.across;
    const uint32_t end = works ? at_most((split + 1) * p.share, p.rows) : 0;

    Sum<Op> sums[N] = {};
    if (N > 1 && column < p.leftover && split == 0 && y == p.across - 1) {
      const auto* from = top + p.row_offset(p.rows).of[0];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (column + i < p.leftover) sums[i] += p.operands.op(from[i]);
      }
    }
#pragma unroll 1
    for (uint32_t row = split * p.share + y; row < end; row += kBatch * p.across) {
      add_column_batch<kAligned>(p, top, row, end, sums);
    }
    sum_across_rows(p, y, sums);

    const int64_t offset = at.of[kOut] + split * p.split_stride;
    if (N > 1 && p.fold > 1) {
      store_unfolded(p, y, sums, offset);
    } else if (works && y == 0) {
      p.operands.out.store(sums, offset + column * p.out_step, p.out_step,
                           at_most<int64_t>(p.width - column, N));
    }
  }
}

template <typename Op>
Status launch_columns(const Operands<Op>& operands, const Pass& pass, const Queue& queue) {
  ColumnsParams<Op> p{operands, pass.inner.size, pass.inner.stride[kIn], pass.inner.stride[kOut],
                      pass.split_stride};
  Layout rows = pass.reduced;
  if (pass.fold > 1) {
    p.leftover = rows[0].size % pass.fold * p.width;
    rows[0] = {rows[0].size / pass.fold, {p.width * pass.fold}};
  }
  p.tiles = pass.grid.tiles;
  p.items = pass.kept.numel() * pass.vectors;
  p.rows = rows.numel();
  p.share = pass.share;
  p.across = pass.across;
  p.first_distance = ceil_power_of_two(pass.across) / 2;
  p.fold = pass.fold;
  p.along = Divisor(pass.along);
  p.item_tiles = Divisor(pass.grid.tiles / pass.splits);
  p.row_vectors = Divisor(pass.vectors);
  p.outer_offsets = Indexer<2>(pass.kept);
  p.row_offset = Indexer<1>(rows);
  constexpr int N = kLanesOf<typename Op::In>;
  const auto kernel = pass.lanes == 1 ? reduce_columns<Op, 1, true>
                      : pass.aligned  ? reduce_columns<Op, N, true>
                                      : reduce_columns<Op, N, false>;
  return launch(kernel, pass.grid, queue, p);
}

}  // namespace fastops::reduce
