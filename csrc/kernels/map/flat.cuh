// Used when all operands are dense and in the same order, or are single values.
//
// Vectors are aligned to the output. An input that is aligned differently is shifted in registers.
#pragma once

#include "kernels/map/chunk.cuh"

namespace fastops::map {

template <typename Op>
struct FlatParams {
  Operands<Op> operands;
  int64_t numel;
  int64_t tiles;
  int head;
  int margin;  // Elements beyond a tile that its shifted loads may touch.
  bool is_single[kInputs<Op>];
};

// An interior tile has no partial chunk and no load near either end of a tensor.
template <bool kInterior, typename Op>
FASTOPS_DEVICE void map_flat_tile(const FlatParams<Op>& p, int64_t start) {
  constexpr int N = kLanes<Op>;
  Chunk<Op> chunks[kFlatUnroll];
#pragma unroll
  for (int u = 0; u < kFlatUnroll; ++u) {
    Chunk<Op>& chunk = chunks[u];
    chunk.offset = chunk.position = start + (u * blockDim.x + threadIdx.x) * N;
    if (!kInterior) chunk.clip(chunk.offset, p.numel);
    if (!chunk.exists()) continue;
    for_each_input<Op>([&](auto index) {
      constexpr int I = decltype(index)::value;
      if (p.is_single[I]) {
        chunk.template fetch<I>(p.operands, 0, 0);
      } else if (kInterior) {
        chunk.template load<I>(p.operands.template input<I>().begin + chunk.offset);
      } else {
        chunk.template fetch<I>(p.operands, chunk.offset, 1);
      }
    });
    chunk.fetch_mask(p.operands);
  }
#pragma unroll
  for (const Chunk<Op>& chunk : chunks) chunk.finish(p.operands);
}

template <typename Op>
__global__ void __launch_bounds__(kMaxFlatThreads)
    map_flat(const __grid_constant__ FlatParams<Op> p) {
  const int tile_size = blockDim.x * kFlatUnroll * kLanes<Op>;
  for (int64_t tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    const int64_t start = tile * tile_size - p.head;
    if (start >= p.margin && start + tile_size + p.margin <= p.numel) {
      map_flat_tile<true>(p, start);
    } else {
      map_flat_tile<false>(p, start);
    }
  }
}

template <typename Op>
Status launch_flat(const Op& op, const Call& call) {
  const Plan& plan = call.plan;
  const Dim& dim = call.problem.layout[0];
  FlatParams<Op> p{{op, call}, dim.size, plan.grid.tiles, plan.head, plan.shifted ? plan.lanes : 0,
                   {}};
  for (int i = 0; i < kInputs<Op>; ++i) p.is_single[i] = dim.stride[i + 1] == 0;
  return launch(map_flat<Op>, plan.grid, call.queue, p);
}

}  // namespace fastops::map
