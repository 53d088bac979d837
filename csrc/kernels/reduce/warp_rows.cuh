// Used for a dense input whose rows are 4, 8 or 16 whole vectors, such as an attention head. A warp
// reads a flat run, and neighbouring lanes add up each row by shuffles.
#pragma once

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
  constexpr int N = kVecSizeOf<typename Functor::In>;
  p.operands.order_passes();
  const int lane = threadIdx.x % kWarpSize, member = lane & ((1 << p.lanes_log2) - 1);
  const int rows_per_load = kWarpSize >> p.lanes_log2;
#pragma unroll 1
  for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    const int warp = (tile * (blockDim.x / kWarpSize) + threadIdx.x / kWarpSize);
    const int row = warp * kBatch * rows_per_load + (lane >> p.lanes_log2);
    const auto* from = p.operands.in.data + (int64_t{warp} * kBatch * kWarpSize + lane) * N;
    Vec<typename Functor::In, N> batch[kBatch];
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      if (row + u * rows_per_load < p.rows)
        batch[u] = load_terms<true, N>(from + u * kWarpSize * N);
    }

    // In the first two rounds a lane passes on half of its sums, and so ends up with that of load
    // `member % 4`.
    static_assert(kBatch == 4);
    const auto trade = [&](Sum<Functor> even, Sum<Functor> odd, int distance) {
      Sum<Functor> kept = even, passed = odd;
      if (lane & distance) kept = odd, passed = even;
      return kept + shuffle_xor(passed, distance);
    };
    const auto sum_of = [&](int u) { return sum_vector(p.operands, batch[u]); };
    const Sum<Functor> low = trade(sum_of(0), sum_of(1), 1), high = trade(sum_of(2), sum_of(3), 1);
    const Sum<Functor> sum = sum_across_lanes(trade(low, high, 2), 1 << p.lanes_log2, kBatch);
    const int own_row = row + member * rows_per_load;
    // Adding zero makes a sum of negative zeros positive, as in PyTorch.
    if (member < kBatch && own_row < p.rows)
      p.operands.store(sum + Sum<Functor>{}, p.row_output(own_row).of[kOut]);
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
