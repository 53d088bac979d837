// Used when all operands are dense and in the same order, or are single values.
//
// Vectors are aligned to the output. An input that is aligned differently is shifted in registers.
// Tiles of vectors are always whole, so they check no bounds. What they leave at the two ends goes
// to further blocks, an element for each thread: a short call takes as long as its slowest warp,
// and one that gathers part of a vector is slow.
//
//   | edge | tile of vectors | tile of vectors | ... | edge |
//          ^ first
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/map/chunk.cuh"

namespace fastops::map {

template <typename Functor>
struct FlatParams {
  // Where each kind of tile ends. The plain ones are all of the tiles of vectors, or none.
  int plain_tiles, vector_tiles, tiles;
  Operands<Functor> operands;
  int numel;
  int first;
  int step[kInputs<Functor>];  // 0 for a single value.
  bool has_one_bound;
};

enum class FlatInputs {
  kPlain,
  // The third is the second, as in a one-sided clamp, and none is a single value. That leaves
  // registers for all loads to be in flight together.
  kOneBound,
  kAny,
};

template <FlatInputs kKind, typename Functor>
FASTOPS_DEVICE void map_flat_vectors(const FlatParams<Functor>& p, int tile) {
  constexpr int N = kVecSize<Functor>;
  constexpr bool kPlain = kKind == FlatInputs::kPlain, kOneBound = kKind == FlatInputs::kOneBound;
  Chunk<Functor> chunks[kFlatUnroll];
#pragma unroll
  for (int u = 0; u < kFlatUnroll; ++u) {
    Chunk<Functor>& chunk = chunks[u];
    const int start =
        ((tile * kFlatUnroll + u) * blockDim.x + threadIdx.x) * N + (kPlain ? 0 : p.first);
    for_each_input<Functor>([&](auto index) {
      constexpr int I = decltype(index)::value;
      using Vector = Vec<Input<Functor, I>, N>;
      const auto* data = p.operands.template input<I>().data;
      if (kPlain) {
        chunk.inputs[I].put(Vector::load(data + start));
      } else if (kOneBound) {
        if (I < 2) chunk.inputs[I].template load<N>(data + start);
      } else if (p.step[I] == 0) {
        chunk.inputs[I].put(Vector::repeat(*data));
      } else {
        chunk.template load<I>(data + start);
      }
    });
    chunk.place(p.operands, start, start);
  }
  PositionOf<Functor> position;
#pragma unroll
  for (Chunk<Functor>& chunk : chunks) {
    if constexpr (kOneBound) chunk.inputs[2] = chunk.inputs[1];
    chunk.finish(p.operands, position);
  }
}

template <typename Functor>
FASTOPS_DEVICE void map_flat_edge(const FlatParams<Functor>& p, int tile) {
  int at = (tile - p.vector_tiles) * blockDim.x + threadIdx.x;
  if (at >= p.first) at += p.vector_tiles * blockDim.x * (kFlatUnroll * kVecSize<Functor>);
  Chunk<Functor, 1> chunk;
  // Threads past the end stay, since a warp collects its saved bits together.
  if (at >= p.numel) chunk.in_bounds = 0, at = p.numel - 1;
  for_each_input<Functor>([&](auto index) {
    constexpr int I = decltype(index)::value;
    chunk.template load<I>(p.operands.template input<I>().data + at * p.step[I]);
  });
  chunk.place(p.operands, at, at);
  PositionOf<Functor> position;
  chunk.finish(p.operands, position);
}

// With broadcast parameters, and no minimum of blocks, the compiler would spill to fit in a second
// large one.
template <typename Functor>
__global__ void __launch_bounds__(kMaxFlatThreads, kHasBroadcastParams<Functor>)
    map_flat(const __grid_constant__ FlatParams<Functor> p) {
  int tile = blockIdx.x;
#pragma unroll 1
  for (; tile < p.plain_tiles; tile += gridDim.x) map_flat_vectors<FlatInputs::kPlain>(p, tile);
  if constexpr (kInputs<Functor> > 2) {
#pragma unroll 1
    for (; p.has_one_bound && tile < p.vector_tiles; tile += gridDim.x)
      map_flat_vectors<FlatInputs::kOneBound>(p, tile);
  }
#pragma unroll 1
  for (; tile < p.vector_tiles; tile += gridDim.x) map_flat_vectors<FlatInputs::kAny>(p, tile);
#pragma unroll 1
  for (; tile < p.tiles; tile += gridDim.x) map_flat_edge(p, tile);
}

template <typename Functor>
Status launch_kernel(const FlatPlan& flat, const Functor& functor, const Piece& piece) {
  const Plan& plan = piece.plan;
  const Dim& dim = piece.problem.layout[0];
  FlatParams<Functor> p{flat.is_plain ? flat.vector_tiles : 0,
                        flat.vector_tiles,
                        static_cast<int>(plan.grid.tiles),
                        {functor, piece},
                        static_cast<int>(dim.size),
                        flat.first};
  std::copy_n(dim.stride + 1, kInputs<Functor>, p.step);
  p.has_one_bound =
      kInputs<Functor> > 2 && piece.problem.are_aliases(2, 3) && dim.stride[1] && dim.stride[2];
  return launch(map_flat<Functor>, plan.grid, piece.context, p);
}

}  // namespace fastops::map
