// Used when the output has contiguous rows, but some vector is misaligned, has gaps or crosses the
// end of a row, and no input is worth transposing.
//
// In a dense output, vectors run on from one row into the next. Otherwise each row is cut at its
// own vector boundaries. record() calls this kernel "rows".
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/map/chunk.cuh"

namespace fastops::map {

template <typename Functor>
struct RaggedRowsParams {
  Operands<Functor> operands;
  int tiles;
  int rows;
  int length;
  bool runs_on;

  Divisor row_size;  // In elements where vectors run on, else in vectors.
  int step[kOperands<Functor>];
  Indexer<int, kOperands<Functor>> row_offsets;
};

// For a chunk whose elements from `split` on lie in row `next_row`.
template <typename Functor>
FASTOPS_DEVICE void fetch_across_rows(const RaggedRowsParams<Functor>& p, Chunk<Functor>& chunk,
                                      const OperandOffsets<Functor>& start, int next_row,
                                      int split) {
  const OperandOffsets<Functor> next = p.row_offsets(next_row);
  for_each_input<Functor>([&](auto index) {
    constexpr int I = decltype(index)::value;
    const auto* data = p.operands.template input<I>().data;
    const int step = p.step[I + 1];
    const int from = start.of[I + 1], wrapped = next.of[I + 1] - split * step;
    if (kInputs<Functor> > 1 && step == 0) {
      chunk.inputs[I].put(
          Vec<Input<Functor, I>, kVecSize<Functor>>::splice(data[from], data[wrapped], split));
    } else if (kInputs<Functor> > 1 && step == 1 && from == wrapped &&
               misalignment<kVecSize<Functor>>(data + from) == 0) {
      chunk.inputs[I].put(Vec<Input<Functor, I>, kVecSize<Functor>>::load(data + from));
    } else {
      chunk.template gather<I>(
          [&](int e) { return data[(e < split ? from : wrapped) + e * step]; });
    }
  });
}

template <typename Functor>
FASTOPS_DEVICE void fetch_in_row(const RaggedRowsParams<Functor>& p, Chunk<Functor>& chunk,
                                 int index) {
  constexpr int N = kVecSize<Functor>;
  const auto [row, in_row] = p.row_size.divmod(p.runs_on ? index * N : index);
  if (row >= p.rows) {
    chunk.in_bounds = 0;
    return;
  }
  OperandOffsets<Functor> start = p.row_offsets(row);
  const int column =
      p.runs_on ? in_row : in_row * N - misalignment<N>(p.operands.out + start.of[0]);
#pragma unroll
  for (int k = 0; k < kOperands<Functor>; ++k) start.of[k] += column * p.step[k];

  if (column < 0 || column + N > p.length) {
    if (p.runs_on && row + 1 < p.rows) {
      chunk.place(p.operands, start.of[0], start.of[kOperands<Functor> - 1]);
      return fetch_across_rows(p, chunk, start, row + 1, p.length - column);
    }
    chunk.clip(column, p.length);
    if (!chunk.in_bounds) return;
  }
  for_each_input<Functor>([&](auto input) {
    constexpr int I = decltype(input)::value;
    chunk.template fetch<I>(p.operands, start.of[I + 1], p.step[I + 1]);
  });
  chunk.place(p.operands, start.of[0], start.of[kOperands<Functor> - 1]);
}

template <typename Functor>
__global__ void __launch_bounds__(kRowsThreads)
    map_ragged_rows(const __grid_constant__ RaggedRowsParams<Functor> p) {
#pragma unroll 1
  for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    Chunk<Functor> chunks[kRowsUnroll];
#pragma unroll
    for (int u = 0; u < kRowsUnroll; ++u) {
      fetch_in_row(p, chunks[u], (tile * kRowsUnroll + u) * kRowsThreads + threadIdx.x);
    }
    PositionOf<Functor> position;
#pragma unroll
    for (const Chunk<Functor>& chunk : chunks) chunk.finish(p.operands, position);
  }
}

template <typename Functor>
Status launch_kernel(const RaggedRowsPlan& ragged, const Functor& functor, const Piece& piece) {
  const Plan& plan = piece.plan;
  const Layout& layout = piece.problem.layout;
  RaggedRowsParams<Functor> p{{functor, piece}};
  p.tiles = plan.grid.tiles;
  p.length = layout[0].size;
  p.rows = layout.numel() / p.length;
  p.runs_on = ragged.row_chunks == 0;

  p.row_size = Divisor(p.runs_on ? p.length : ragged.row_chunks);
  std::copy_n(layout[0].stride, kOperands<Functor>, p.step);
  p.row_offsets = decltype(p.row_offsets)(layout.select(~1u));
  return launch(map_ragged_rows<Functor>, plan.grid, piece.context, p);
}

}  // namespace fastops::map
