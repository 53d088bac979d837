// Used for many small (reduced, inner) slabs, such as 7 rows of 3, with hardly a gap. A block
// copies a flat run of slabs to shared memory, and reduces their columns from there.
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/reduce/stage.cuh"

namespace fastops::reduce {

template <typename Functor>
struct SlabsParams {
  Operands<Functor> operands;
  int64_t out_step;
  int tiles, slabs, slabs_per_tile;
  int slab_size, pitch;
  int terms;
  int across_log2;
  Divisor width;
  Indexer<int64_t, 1> slab_output;
};

template <typename Functor>
__global__ void __launch_bounds__(kThreads)
    reduce_slabs(const __grid_constant__ SlabsParams<Functor> p) {
  using M = MonoidOf<Functor>;
  p.operands.order_passes();
  const int width = p.width.value();
  const int across = 1 << p.across_log2, member = threadIdx.x & (across - 1);
  const int own_terms = (p.terms - member + across - 1) >> p.across_log2;
#pragma unroll 1
  for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    if (tile != blockIdx.x) sync_block();
    const int first_slab = tile * p.slabs_per_tile;
    const int slabs = at_most(p.slabs_per_tile, p.slabs - first_slab);
    const auto* staged = stage_run(p.operands.in, int64_t{first_slab} * p.slab_size,
                                   slabs * p.slab_size - p.pitch + width);
#pragma unroll 1
    for (int first = 0; first < slabs * width; first += kThreads >> p.across_log2) {
      const int output = first + (threadIdx.x >> p.across_log2);
      const bool exists = output < slabs * width;
      const auto [slab, column] = p.width.divmod(output);
      const auto* from = staged + slab * p.slab_size + column + member * p.pitch;
      const auto term = [&](const auto* at) { return p.operands.term(*at); };
      const Value<Functor> result = warp_reduce<M>(
          reduce_staged<M>(term, from, across * p.pitch, exists ? own_terms : 0), across);
      if (exists && member == 0) {
        p.operands.store(result, p.slab_output(first_slab + slab).of[kOut] + column * p.out_step);
      }
    }
  }
}

template <typename Functor>
Status launch_kernel(const SlabsPlan& plan, const Operands<Functor>& operands, const Pass& pass,
                     const Context& context) {
  SlabsParams<Functor> p{operands, pass.inner.stride[kOut]};
  p.tiles = pass.grid.tiles;
  p.slabs = pass.kept.numel();
  p.slabs_per_tile = plan.slabs_per_tile;
  p.slab_size = pass.reduced.numel() * plan.pitch;
  p.pitch = plan.pitch;
  p.terms = pass.reduced.numel();
  p.across_log2 = __builtin_ctz(plan.across);
  p.width = Divisor(pass.inner.size);
  p.slab_output = decltype(p.slab_output)(pass.kept);
  return launch(reduce_slabs<Functor>, pass.grid, context, p);
}

}  // namespace fastops::reduce
