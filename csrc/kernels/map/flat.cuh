// Used when all operands are dense and in the same order, or are single values.
//
// Vectors are aligned to the output. An input that is aligned differently is shifted in registers.
#pragma once

#include "kernels/map/chunk.cuh"

namespace fastops::map {

template <typename Functor>
struct FlatParams {
  int plain_tiles;
  int tiles;
  Operands<Functor> operands;
  int numel;
  int head;
  int step[kInputs<Functor>];  // 0 for a single value.
};

template <bool kPlain, typename Functor>
FASTOPS_DEVICE void map_flat_tile(const FlatParams<Functor>& p, int tile) {
  constexpr int N = kLanes<Functor>;
  Chunk<Functor> chunks[kFlatUnroll];
#pragma unroll
  for (int u = 0; u < kFlatUnroll; ++u) {
    Chunk<Functor>& chunk = chunks[u];
    const int start =
        ((tile * kFlatUnroll + u) * blockDim.x + threadIdx.x) * N - (kPlain ? 0 : p.head);
    if (!kPlain) chunk.clip(start, p.numel);
    if (!chunk.lanes) continue;
    for_each_input<Functor>([&](auto index) {
      constexpr int I = decltype(index)::value;
      if (kPlain) {
        chunk.inputs[I].put(
            Vec<Input<Functor, I>, N>::load(p.operands.template input<I>().data + start));
      } else {
        chunk.template fetch<I>(p.operands, start * p.step[I], p.step[I]);
      }
    });
    chunk.place(p.operands, start, start);
  }
  PositionOf<Functor> position;
#pragma unroll
  for (const Chunk<Functor>& chunk : chunks) chunk.finish(p.operands, position);
}

// With tables, and no minimum of blocks, the compiler would spill to fit in a second large one.
template <typename Functor>
__global__ void __launch_bounds__(kMaxFlatThreads, kHasTables<Functor>)
    map_flat(const __grid_constant__ FlatParams<Functor> p) {
  int tile = blockIdx.x;
#pragma unroll 1
  for (; tile < p.plain_tiles; tile += gridDim.x) map_flat_tile<true>(p, tile);
#pragma unroll 1
  for (; tile < p.tiles; tile += gridDim.x) map_flat_tile<false>(p, tile);
}

template <typename Functor>
Status launch_kernel(const FlatPlan& flat, const Functor& functor, const Piece& piece) {
  const Plan& plan = piece.plan;
  const Dim& dim = piece.problem.layout[0];
  FlatParams<Functor> p{flat.plain_tiles,
                        static_cast<int>(plan.grid.tiles),
                        {functor, piece},
                        static_cast<int>(dim.size),
                        flat.head};
  std::copy_n(dim.stride + 1, kInputs<Functor>, p.step);
  return launch(map_flat<Functor>, plan.grid, piece.context, p);
}

}  // namespace fastops::map
