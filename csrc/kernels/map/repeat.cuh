// Used when the only input is constant along rows that are not whole vectors, and the output is
// dense: the gradient of 7x7 pooling, say.
//
// This only writes, so it has half the time per vector. A vector holds at most two values, and the
// functor runs on those and not on every element.
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/map/chunk.cuh"

namespace fastops::map {

template <typename Functor>
struct RepeatParams {
  Operands<Functor> operands;
  int tiles;
  int numel, last_row;
  Divisor length;
  Indexer<int, 1> row_offset;
};

template <typename Functor>
__global__ void __launch_bounds__(kRowsThreads)
    map_repeat(const __grid_constant__ RepeatParams<Functor> p) {
  constexpr int N = kVecSize<Functor>;
  using T = Input<Functor, 0>;
  const T* data = p.operands.template input<0>().data;
#pragma unroll 1
  for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    const int first = (tile * kRepeatUnroll * kRowsThreads + threadIdx.x) * N;
    T values[kRepeatUnroll][2];
    int splits[kRepeatUnroll];
    const auto load = [&](auto row_offset) {
#pragma unroll
      for (int u = 0; u < kRepeatUnroll; ++u) {
        const DivMod at = p.length.divmod(first + u * kRowsThreads * N);
        splits[u] = p.length.value() - at.remainder;
        values[u][0] = data[row_offset(at_most(at.quotient, p.last_row))];
        values[u][1] = data[row_offset(at_most(at.quotient + 1, p.last_row))];
      }
    };
    if (p.row_offset.is_linear()) {
      load([&](int row) { return row * p.row_offset.linear_stride(); });
    } else {
      load([&](int row) { return p.row_offset(row).of[0]; });
    }
#pragma unroll
    for (int u = 0; u < kRepeatUnroll; ++u) {
      PositionOf<Functor> anywhere{};
      const auto both = apply(p.operands.functor, anywhere,
                              Vec<T, 2>::generate([&](int i) { return values[u][i]; }));
      const auto result = Vec<typename Functor::Out, N>::splice(both[0], both[1], splits[u]);
      const int offset = first + u * kRowsThreads * N;
      if (offset + N <= p.numel) {
        result.store(p.operands.out + offset);
      } else {
#pragma unroll 1
        for (int i = offset; i < p.numel; ++i) p.operands.out[i] = both[0];
      }
    }
  }
}

template <typename Functor>
Status launch_kernel(const RepeatPlan&, const Functor& functor, const Piece& piece) {
  const Layout& layout = piece.problem.layout;
  RepeatParams<Functor> p{{functor, piece}};
  p.tiles = piece.plan.grid.tiles;
  p.numel = layout.numel();
  p.last_row = p.numel / layout[0].size - 1;
  p.length = Divisor(layout[0].size);
  p.row_offset = decltype(p.row_offset)(layout.select(~1u), 1);
  return launch(map_repeat<Functor>, piece.plan.grid, piece.context, p);
}

}  // namespace fastops::map
