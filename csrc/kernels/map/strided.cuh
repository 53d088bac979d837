// Used when every vector is whole and aligned in every operand, or is one repeated value: aligned
// slices, permuted heads and windows, broadcasts. With vectors of one element that holds for any
// layout, which makes this the last resort too, and the quickest way through a small call.
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/map/chunk.cuh"

namespace fastops::map {

template <typename Functor>
struct StridedParams {
  Operands<Functor> operands;
  int tiles;
  int chunks;
  bool repeats[kInputs<Functor>];
  bool has_bounds_alike;  // The third input is the second, as in a one-sided clamp.
  Indexer<int, kOperands<Functor>> offsets;
};

template <typename Functor, int N, int kUnroll>
__global__ void __launch_bounds__(kRowsThreads)
    map_strided(const __grid_constant__ StridedParams<Functor> p) {
#pragma unroll 1
  for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    Chunk<Functor, N> chunks[kUnroll];
    int indices[kUnroll];
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      indices[u] = (tile * kUnroll + u) * kRowsThreads + threadIdx.x;
      // Threads past the end read the last chunk, which is cheaper than a branch.
      if (indices[u] >= p.chunks) chunks[u].in_bounds = 0, indices[u] = p.chunks - 1;
    }
    OperandOffsets<Functor> offsets[kUnroll];
    p.offsets.add_offsets(indices, offsets);
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      const OperandOffsets<Functor>& at = offsets[u];
      for_each_input<Functor>([&](auto input) {
        constexpr int I = decltype(input)::value;
        using Vector = Vec<Input<Functor, I>, N>;
        if (I == 2 && p.has_bounds_alike) return;
        const auto* from = p.operands.template input<I>().data + at.of[I + 1];
        chunks[u].inputs[I].put(N > 1 && p.repeats[I] ? Vector::repeat(*from) : Vector::load(from));
      });
      chunks[u].place(p.operands, at.of[0], at.of[kOperands<Functor> - 1]);
    }
    PositionOf<Functor> position;
#pragma unroll
    for (Chunk<Functor, N>& chunk : chunks) {
      if constexpr (kInputs<Functor> > 2) {
        if (p.has_bounds_alike) chunk.inputs[2] = chunk.inputs[1];
      }
      chunk.finish(p.operands, position);
    }
  }
}

template <typename Functor, int N, int kUnroll>
Status launch_strided(const Functor& functor, const Piece& piece) {
  const Plan& plan = piece.plan;
  Layout layout = piece.problem.layout;
  StridedParams<Functor> p{{functor, piece}};
  for (int i = 0; i < kInputs<Functor>; ++i) p.repeats[i] = layout[0].stride[i + 1] == 0;
  p.has_bounds_alike = kInputs<Functor> > 2 && piece.problem.are_aliases(2, 3);
  layout[0].size /= plan.vec_size;
  for (int64_t& stride : layout[0].stride) stride *= plan.vec_size;
  p.tiles = plan.grid.tiles;
  p.chunks = layout.numel();
  p.offsets = decltype(p.offsets)(layout.select(~0u));
  return launch(map_strided<Functor, N, kUnroll>, plan.grid, piece.context, p);
}

template <typename Functor>
Status launch_kernel(const AlignedRowsPlan&, const Functor& functor, const Piece& piece) {
  return launch_strided<Functor, kVecSize<Functor>, kRowsUnroll>(functor, piece);
}

template <typename Functor>
Status launch_kernel(const StridedPlan& plan, const Functor& functor, const Piece& piece) {
  return plan.is_short
             ? launch_strided<Functor, 1, kShortUnroll>(functor, piece)
             : launch_strided<Functor, 1, strided_unroll(kVecSize<Functor>)>(functor, piece);
}

}  // namespace fastops::map
