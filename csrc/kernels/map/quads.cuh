// Used for a dense output of narrow elements whose input has short rows or steps: pixel shuffle and
// unshuffle, patches, three of four colours.
//
// There are too few instructions to find each such element from scratch. So a thread finds the
// first of four neighbours in the output, walks to the others, and stores them together. A whole
// vector would spread a warp's loads over too many cache lines.
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/map/chunk.cuh"

namespace fastops::map {

// A plane is the two fastest dimensions. It has at least a quad's elements.
template <typename Functor>
struct QuadsParams {
  Operands<Functor> operands;
  int tiles;
  int numel;
  int step, pitch;  // Of the input: along a row, and from one row to the next.
  int to_next_row;  // From a row's last element.
  Divisor row_size, plane_size;
  Indexer<int, 1> plane_offset;
};

// Starts the loads of the quads at `starts`. With kCrosses, one may run on into the next plane.
template <bool kCrosses, typename Functor>
FASTOPS_DEVICE void load_quads(const QuadsParams<Functor>& p, const int (&starts)[kQuadsUnroll],
                               Input<Functor, 0> (&elements)[kQuadsUnroll][kQuad]) {
  constexpr int kPlanes = kQuadsUnroll * (1 + kCrosses);
  int planes[kPlanes], in_plane[kQuadsUnroll];
#pragma unroll
  for (int u = 0; u < kQuadsUnroll; ++u) {
    const DivMod place = p.plane_size.divmod(starts[u]);
    planes[u] = place.quotient, in_plane[u] = place.remainder;
    if constexpr (kCrosses) planes[kQuadsUnroll + u] = place.quotient + 1;
  }
  Offsets<int, 1> origins[kPlanes];
  p.plane_offset.add_offsets(planes, origins);

  const auto* data = p.operands.template input<0>().data;
#pragma unroll
  for (int u = 0; u < kQuadsUnroll; ++u) {
    auto [row, column] = p.row_size.divmod(in_plane[u]);
    int at = origins[u].of[0] + row * p.pitch + column * p.step;
    const int left_in_plane = p.plane_size.value() - in_plane[u];
#pragma unroll
    for (int e = 0; e < kQuad; ++e) {
      if constexpr (kCrosses) {
        if (e > 0 && e == left_in_plane) at = origins[kQuadsUnroll + u].of[0];
      }
      elements[u][e] = data[at];
      const bool ends_row = ++column == p.row_size.value();
      at += ends_row ? p.to_next_row : p.step;
      if (ends_row) column = 0;
    }
  }
}

template <typename Functor>
__global__ void __launch_bounds__(kRowsThreads)
    map_quads(const __grid_constant__ QuadsParams<Functor> p) {
#pragma unroll 1
  for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    Chunk<Functor, kQuad> chunks[kQuadsUnroll];
    int starts[kQuadsUnroll];
#pragma unroll
    for (int u = 0; u < kQuadsUnroll; ++u) {
      // Threads past the end read the last quad, which is cheaper than a branch.
      starts[u] = ((tile * kQuadsUnroll + u) * kRowsThreads + threadIdx.x) * kQuad;
      if (starts[u] >= p.numel) chunks[u].in_bounds = 0, starts[u] = p.numel - kQuad;
      chunks[u].place(p.operands, starts[u], starts[u]);
    }
    Input<Functor, 0> elements[kQuadsUnroll][kQuad];
    if (p.plane_size.value() % kQuad == 0) {
      load_quads<false>(p, starts, elements);
    } else {
      load_quads<true>(p, starts, elements);
    }
    // Packing waits for the loads, so it comes after all have started.
    PositionOf<Functor> position;
#pragma unroll
    for (int u = 0; u < kQuadsUnroll; ++u) {
      chunks[u].template gather<0>([&](int e) { return elements[u][e]; });
      chunks[u].finish(p.operands, position);
    }
  }
}

template <typename Functor>
Status launch_kernel(const QuadsPlan&, const Functor& functor, const Piece& piece) {
  const Layout& layout = piece.problem.layout;
  const Dim rows = layout.rank() > 1 ? layout[1] : Dim{1, {}};
  QuadsParams<Functor> p{{functor, piece}};
  p.tiles = piece.plan.grid.tiles;
  p.numel = layout.numel();
  p.step = layout[0].stride[1];
  p.pitch = rows.stride[1];
  p.to_next_row = p.pitch - (layout[0].size - 1) * p.step;
  p.row_size = Divisor(layout[0].size);
  p.plane_size = Divisor(layout[0].size * rows.size);
  p.plane_offset = decltype(p.plane_offset)(layout.select(~3u), 1);
  return launch(map_quads<Functor>, piece.plan.grid, piece.context, p);
}

}  // namespace fastops::map
