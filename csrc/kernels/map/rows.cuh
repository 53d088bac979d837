// Used when the output has contiguous rows and no input is worth transposing: slices, permuted
// heads and windows, broadcasts. Also the last resort, as a walk by single elements.
//
// In a dense output, vectors run on from one row into the next. Otherwise each row is cut at its
// own vector boundaries.
#pragma once

#include "kernels/map/chunk.cuh"

namespace fastops::map {

template <typename Op>
struct RowsParams {
  static constexpr int kOperands = kInputs<Op> + 1;
  Operands<Op> operands;
  int64_t tiles;
  uint32_t rows;
  int length;
  bool runs_on;
  Divisor row_size;  // In elements if vectors run on, else in vectors.
  int64_t step[kOperands];
  Indexer<kOperands> row_offsets;
};

// For a chunk whose lanes from `split` on lie in the next row.
template <typename Op>
FASTOPS_DEVICE void fetch_across_rows(const RowsParams<Op>& p, Chunk<Op>& chunk,
                                      const Offsets<kInputs<Op> + 1>& start, uint32_t row,
                                      int split) {
  const auto next = p.row_offsets(row + 1);
  for_each_input<Op>([&](auto index) {
    constexpr int I = decltype(index)::value;
    const auto* data = p.operands.template input<I>().begin;
    const int64_t step = p.step[I + 1];
    const auto* from = data + start.of[I + 1];
    const auto* wrapped = data + next.of[I + 1] - split * step;
    if (step == 0) {
      const auto before = *from, after = *wrapped;
      chunk.template gather<I>([&](int lane) { return lane < split ? before : after; });
    } else if (step == 1) {
      chunk.template gather<I>([&](int lane) { return (lane < split ? from : wrapped)[lane]; });
    } else {
      chunk.template gather<I>(
          [&](int lane) { return (lane < split ? from : wrapped)[lane * step]; });
    }
  });
}

template <typename Op, int N>
FASTOPS_DEVICE void fetch_in_row(const RowsParams<Op>& p, Chunk<Op, N>& chunk, uint32_t row,
                                 int index) {
  if (row >= p.rows) {
    chunk.last = 0;
    return;
  }
  auto start = p.row_offsets(row);
  const bool runs_on = N == 1 || p.runs_on;
  const int column = runs_on ? index : index * N - misalignment<N>(p.operands.out + start.of[0]);
#pragma unroll
  for (int k = 0; k < p.kOperands; ++k) start.of[k] += column * (N > 1 && k == 0 ? 1 : p.step[k]);
  chunk.offset = start.of[0];
  chunk.position = int64_t{row} * p.length + column;
  if constexpr (N > 1) {
    if (runs_on && column + N > p.length && row + 1 < p.rows) {
      chunk.fetch_mask(p.operands);
      return fetch_across_rows(p, chunk, start, row, p.length - column);
    }
    chunk.clip(column, p.length);
    if (!chunk.exists()) return;
  }
  for_each_input<Op>([&](auto input) {
    constexpr int I = decltype(input)::value;
    chunk.template fetch<I>(p.operands, start.of[I + 1], p.step[I + 1]);
  });
  chunk.fetch_mask(p.operands);
}

template <int N, int kThreads, int kUnroll, typename Op>
FASTOPS_DEVICE void map_by_rows(const RowsParams<Op>& p) {
  const int unit = p.runs_on ? N : 1;
  for (int64_t tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    const DivMod origin = p.row_size.divmod_wide(tile * (kThreads * kUnroll * unit));
    Chunk<Op, N> chunks[kUnroll] = {};
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      const DivMod at = p.row_size.divmod(origin.remainder + (u * kThreads + threadIdx.x) * unit);
      fetch_in_row(p, chunks[u], origin.quotient + at.quotient, at.remainder);
    }
#pragma unroll
    for (const Chunk<Op, N>& chunk : chunks) chunk.finish(p.operands);
  }
}

template <typename Op>
__global__ void __launch_bounds__(kRowsThreads) map_rows(const __grid_constant__ RowsParams<Op> p) {
  map_by_rows<kLanes<Op>, kRowsThreads, kRowsUnroll>(p);
}

template <typename Op>
__global__ void __launch_bounds__(kStridedThreads)
    map_strided(const __grid_constant__ RowsParams<Op> p) {
  map_by_rows<1, kStridedThreads, kStridedUnroll>(p);
}

template <typename Op>
Status launch_rows(const Op& op, const Call& call) {
  const Plan& plan = call.plan;
  const Layout& layout = call.problem.layout;
  const int64_t length = layout[0].size;
  RowsParams<Op> p{{op, call}};
  p.tiles = plan.grid.tiles;
  p.rows = layout.numel() / length;
  p.length = length;
  p.runs_on = plan.row_chunks == 0;
  p.row_size = Divisor(p.runs_on ? length : plan.row_chunks);
  std::copy_n(layout[0].stride, p.kOperands, p.step);
  p.row_offsets = decltype(p.row_offsets)(layout.select(~1u));
  return launch(plan.kernel == Kernel::kRows ? map_rows<Op> : map_strided<Op>, plan.grid,
                call.queue, p);
}

}  // namespace fastops::map
