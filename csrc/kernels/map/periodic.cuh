// Used in place of the flat kernel when broadcast parameters change within a vector, but repeat: a
// scale for each column, or for each channel of small maps.
//
// Looking up every element takes more instructions than memory speed leaves. So a thread's vectors
// lie a multiple of the broadcast parameters' period apart, and it looks up only the first:
//
//   | thread 0 1 2 | thread 0 1 2 | thread 0 1 2 | thread 0 1 2 | thread 3 4 5 | ...
//   |<- spacing  ->|
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/map/chunk.cuh"

namespace fastops::map {

template <typename Functor>
struct PeriodicParams {
  Operands<Functor> operands;
  int tiles;
  int numel, vectors, ahead;
  Divisor spacing;
};

template <typename Functor>
__global__ void __launch_bounds__(kRowsThreads)
    map_periodic(const __grid_constant__ PeriodicParams<Functor> p) {
  constexpr int N = kVecSize<Functor>;
  const int spacing = p.spacing.value();
#pragma unroll 1
  for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    const auto [stretch, place] = p.spacing.divmod(tile * kRowsThreads + threadIdx.x);
    const int first = at_most(stretch * kPeriodicUnroll * spacing + place, p.vectors);
    Chunk<Functor> chunks[kPeriodicUnroll];
#pragma unroll
    for (int u = 0; u < kPeriodicUnroll; ++u) {
      Chunk<Functor>& chunk = chunks[u];
      const int start = (first + u * spacing) * N;
      const Input<Functor, 0>* from = p.operands.template input<0>().data + start;
      if (start + N <= p.numel) {
        chunk.inputs[0].put(Vec<Input<Functor, 0>, N>::load(from));
      } else {
        chunk.clip(start, p.numel);
        if (!chunk.in_bounds) continue;
        chunk.template gather<0>([&](int e) { return chunk.in_bounds >> e & 1 ? from[e] : 0; });
      }
      if (start < p.numel - p.ahead) prefetch(from + p.ahead);
      chunk.place(p.operands, start, start);
    }
    auto position =
        p.operands.functor.broadcast_params.template look_up<N>(first * N, chunks[0].in_bounds);
#pragma unroll
    for (const Chunk<Functor>& chunk : chunks) chunk.finish(p.operands, position);
  }
}

template <typename Functor>
Status launch_kernel(const PeriodicPlan& periodic, const Functor& functor, const Piece& piece) {
  const int numel = piece.problem.layout.numel();
  const PeriodicParams<Functor> p{{functor, piece},
                                  static_cast<int>(piece.plan.grid.tiles),
                                  numel,
                                  ceil_div(numel, kVecSize<Functor>),
                                  periodic.ahead_per_sm * piece.context.sm_count,
                                  Divisor(periodic.spacing)};
  return launch(map_periodic<Functor>, piece.plan.grid, piece.context, p);
}

}  // namespace fastops::map
