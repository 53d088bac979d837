// Used when the output has contiguous rows, but some vector is misaligned, has gaps or crosses the
// end of a row, and no input is worth transposing.
//
// In a dense output, vectors run on from one row into the next. Otherwise each row is cut at its
// own vector boundaries. record() calls this kernel "rows".
#pragma once

#include "kernels/map/chunk.cuh"

namespace fastops::map {

template <typename Op>
struct RaggedRowsParams {
  Operands<Op> operands;
  int tiles;
  int rows;
  int length;
  bool runs_on;

  Divisor row_size;  // In elements where vectors run on, else in vectors.
  int step[kOperands<Op>];
  Indexer<int, kOperands<Op>> row_offsets;
};

// For a chunk whose lanes from `split` on lie in row `next_row`.
template <typename Op>
FASTOPS_DEVICE void fetch_across_rows(const RaggedRowsParams<Op>& p, Chunk<Op>& chunk,
                                      const OperandOffsets<Op>& start, int next_row, int split) {
  const OperandOffsets<Op> next = p.row_offsets(next_row);
  for_each_input<Op>([&](auto index) {
    constexpr int I = decltype(index)::value;
    const auto* data = p.operands.template input<I>().data;
    const int step = p.step[I + 1];
    const int from = start.of[I + 1], wrapped = next.of[I + 1] - split * step;
    if (kInputs<Op> > 1 && step == 0) {
      chunk.inputs[I].put(Vec<Input<Op, I>, kLanes<Op>>::splice(data[from], data[wrapped], split));
    } else if (kInputs<Op> > 1 && step == 1 && from == wrapped &&
               misalignment<kLanes<Op>>(data + from) == 0) {
      chunk.inputs[I].put(Vec<Input<Op, I>, kLanes<Op>>::load(data + from));
    } else {
      chunk.template gather<I>(
          [&](int lane) { return data[(lane < split ? from : wrapped) + lane * step]; });
    }
  });
}

template <typename Op>
FASTOPS_DEVICE void fetch_in_row(const RaggedRowsParams<Op>& p, Chunk<Op>& chunk, int index) {
  constexpr int N = kLanes<Op>;
  const auto [row, in_row] = p.row_size.divmod(p.runs_on ? index * N : index);
  if (row >= p.rows) {
    chunk.lanes = 0;
    return;
  }
  OperandOffsets<Op> start = p.row_offsets(row);
  const int column =
      p.runs_on ? in_row : in_row * N - misalignment<N>(p.operands.out + start.of[0]);
#pragma unroll
  for (int k = 0; k < kOperands<Op>; ++k) start.of[k] += column * p.step[k];

  if (column < 0 || column + N > p.length) {
    if (p.runs_on && row + 1 < p.rows) {
      chunk.place(p.operands, start.of[0], start.of[kOperands<Op> - 1]);
      return fetch_across_rows(p, chunk, start, row + 1, p.length - column);
    }
    chunk.clip(column, p.length);
    if (!chunk.lanes) return;
  }
  for_each_input<Op>([&](auto input) {
    constexpr int I = decltype(input)::value;
    chunk.template fetch<I>(p.operands, start.of[I + 1], p.step[I + 1]);
  });
  chunk.place(p.operands, start.of[0], start.of[kOperands<Op> - 1]);
}

template <typename Op>
__global__ void __launch_bounds__(kRowsThreads)
    map_ragged_rows(const __grid_constant__ RaggedRowsParams<Op> p) {
#pragma unroll 1
  for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    Chunk<Op> chunks[kRowsUnroll];
#pragma unroll
    for (int u = 0; u < kRowsUnroll; ++u) {
      fetch_in_row(p, chunks[u], (tile * kRowsUnroll + u) * kRowsThreads + threadIdx.x);
    }
    PositionOf<Op> position;
#pragma unroll
    for (const Chunk<Op>& chunk : chunks) chunk.finish(p.operands, position);
  }
}

template <typename Op>
Status launch_kernel(const RaggedRowsPlan& ragged, const Op& op, const Piece& piece) {
  const Plan& plan = piece.plan;
  const Layout& layout = piece.problem.layout;
  RaggedRowsParams<Op> p{{op, piece}};
  p.tiles = plan.grid.tiles;
  p.length = layout[0].size;
  p.rows = layout.numel() / p.length;
  p.runs_on = ragged.row_chunks == 0;

  p.row_size = Divisor(p.runs_on ? p.length : ragged.row_chunks);
  std::copy_n(layout[0].stride, kOperands<Op>, p.step);
  p.row_offsets = decltype(p.row_offsets)(layout.select(~1u));
  return launch(map_ragged_rows<Op>, plan.grid, piece.context, p);
}

}  // namespace fastops::map
