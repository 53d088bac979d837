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
  Operands<Op> operands;
  int tiles;
  int rows;
  int length;
  int unit;          // What a chunk counts as: N where vectors run on, else 1.
  Divisor row_size;  // In those units.
  int step[kOperands<Op>];
  Indexer<int, kOperands<Op>> row_offsets;
};

// For a chunk whose lanes from `split` on lie in the row after `row`.
template <typename Op>
FASTOPS_DEVICE void fetch_across_rows(const RowsParams<Op>& p, Chunk<Op>& chunk,
                                      const OperandOffsets<Op>& start, int row, int split) {
  const OperandOffsets<Op> next = p.row_offsets(row + 1);
  for_each_input<Op>([&](auto index) {
    constexpr int I = decltype(index)::value;
    const auto* data = p.operands.template input<I>().data;
    const int step = p.step[I + 1], from = start.of[I + 1], wrapped = next.of[I + 1] - split * step;
    if (step == 0) {
      const auto before = data[from], after = data[wrapped];
      chunk.template gather<I>([&](int lane) { return lane < split ? before : after; });
    } else {
      chunk.template gather<I>(
          [&](int lane) { return data[(lane < split ? from : wrapped) + lane * step]; });
    }
  });
}

template <typename Op, int N>
FASTOPS_DEVICE void fetch_in_row(const RowsParams<Op>& p, Chunk<Op, N>& chunk, int index) {
  const auto [row, in_row] = p.row_size.divmod(index * (N == 1 ? 1 : p.unit));
  if (row >= p.rows) {
    chunk.lanes = 0;
    return;
  }
  OperandOffsets<Op> start = p.row_offsets(row);
  const bool runs_on = N == 1 || p.unit == N;
  const int column = runs_on ? in_row : in_row * N - misalignment<N>(p.operands.out + start.of[0]);
#pragma unroll
  for (int k = 0; k < kOperands<Op>; ++k) start.of[k] += column * p.step[k];

  if constexpr (N > 1) {
    if (column < 0 || column + N > p.length) {
      if (runs_on && row + 1 < p.rows) {
        chunk.place(p.operands, start.of[0], start.of[kOperands<Op> - 1]);
        return fetch_across_rows(p, chunk, start, row, p.length - column);
      }
      chunk.clip(column, p.length);
      if (!chunk.lanes) return;
    }
  }
  for_each_input<Op>([&](auto input) {
    constexpr int I = decltype(input)::value;
    chunk.template fetch<I>(p.operands, start.of[I + 1], p.step[I + 1]);
  });
  chunk.place(p.operands, start.of[0], start.of[kOperands<Op> - 1]);
}

template <typename Op, int N, int kUnroll>
__global__ void __launch_bounds__(kRowsThreads) map_rows(const __grid_constant__ RowsParams<Op> p) {
#pragma unroll 1
  for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    Chunk<Op, N> chunks[kUnroll];
#pragma unroll
    for (int u = 0; u < kUnroll; ++u)
      fetch_in_row(p, chunks[u], (tile * kUnroll + u) * kRowsThreads + threadIdx.x);
#pragma unroll
    for (const Chunk<Op, N>& chunk : chunks) chunk.finish(p.operands);
  }
}

template <typename Op>
Status launch_rows(const Op& op, const Call& call) {
  const Plan& plan = call.plan;
  const Layout& layout = call.problem.layout;
  RowsParams<Op> p{{op, call}};
  p.tiles = plan.grid.tiles;
  p.length = layout[0].size;
  p.rows = layout.numel() / p.length;
  p.unit = plan.row_chunks ? 1 : plan.lanes;
  p.row_size = Divisor(plan.row_chunks ? plan.row_chunks : p.length);
  std::copy_n(layout[0].stride, kOperands<Op>, p.step);
  p.row_offsets = decltype(p.row_offsets)(layout.select(~1u));
  constexpr int N = kLanes<Op>;
  const auto kernel = plan.kernel == Kernel::kRows ? map_rows<Op, N, kRowsUnroll>
                                                   : map_rows<Op, 1, strided_unroll(N)>;
  return launch(kernel, plan.grid, call.queue, p);
}

}  // namespace fastops::map
