// Used for a dense input whose rows are 4, 8 or 16 whole vectors, such as an attention head. A warp
// reads a flat run, and neighbouring lanes reduce each row by shuffles.
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/reduce/operands.cuh"

namespace fastops::reduce {

template <typename Functor>
struct WarpRowsParams {
  Operands<Functor> operands;
  int tiles, rows;
  int lanes_log2;  // Per row.
  Indexer<int64_t, 1> row_output;
};

template <typename Functor>
__global__ void __launch_bounds__(kThreads)
    reduce_warp_rows(const __grid_constant__ WarpRowsParams<Functor> p) {
  using M = MonoidOf<Functor>;
  constexpr int N = kVecSizeOf<typename Functor::In>;
  p.operands.order_passes();
  const int lane = threadIdx.x % kWarpSize, member = lane & ((1 << p.lanes_log2) - 1);
  const int rows_per_load = kWarpSize >> p.lanes_log2;
#pragma unroll 1
  for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    const int warp = (tile * (blockDim.x / kWarpSize) + threadIdx.x / kWarpSize);
    const int row = warp * kBatch * rows_per_load + (lane >> p.lanes_log2);
    // Lanes past the end read the first vector. Around predicated loads, ptxas may schedule the
    // first one's additions before the last one's load.
    const int64_t first = (int64_t{warp} * kBatch * kWarpSize + lane) * N;
    Vec<typename Functor::In, N> batch[kBatch];
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      const bool exists = row + u * rows_per_load < p.rows;
      batch[u] = load_terms<true, N>(p.operands.in.data + (exists ? first + u * kWarpSize * N : 0));
    }

    // In the first two exchanges a lane passes on half of its results, and so ends up with that of
    // load `member % 4`.
    static_assert(kBatch == 4);
    const auto trade = [&](Value<Functor> even, Value<Functor> odd, int distance) {
      Value<Functor> kept = even, passed = odd;
      if (lane & distance) kept = odd, passed = even;
      return M::combine(kept, shuffle_value(passed, distance));
    };
    const auto result_of = [&](int u) { return reduce_vector(p.operands, batch[u]); };
    const Value<Functor> low = trade(result_of(0), result_of(1), 1),
                         high = trade(result_of(2), result_of(3), 1);
    const Value<Functor> result = warp_reduce<M>(trade(low, high, 2), 1 << p.lanes_log2, kBatch);
    const int own_row = row + member * rows_per_load;
    // The identity makes a sum of negative zeros positive, as in PyTorch.
    if (member < kBatch && own_row < p.rows)
      p.operands.store(M::combine(result, M::identity()), p.row_output(own_row).of[kOut]);
  }
}

template <typename Functor>
Status launch_kernel(const WarpRowsPlan& plan, const Operands<Functor>& operands, const Pass& pass,
                     const Context& context) {
  WarpRowsParams<Functor> p{operands};
  p.tiles = pass.grid.tiles;
  p.rows = pass.kept.numel();
  p.lanes_log2 = __builtin_ctz(plan.row_vectors);
  p.row_output = decltype(p.row_output)(pass.kept);
  return launch(reduce_warp_rows<Functor>, pass.grid, context, p);
}

}  // namespace fastops::reduce
