// Used for many short rows, such as 3, 8 or 49 elements, that are adjacent, nearly so, or overlap.
// A block copies a flat run of them to shared memory, and each thread reduces whole rows from
// there.
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/reduce/stage.cuh"

namespace fastops::reduce {

template <typename Functor>
struct ShortRowsParams {
  Operands<Functor> operands;
  int tiles, rows, rows_per_tile;
  int length, pitch;
  bool has_many_rows;
  Indexer<int64_t, 1> row_output;
};

template <int N, typename Functor>
FASTOPS_DEVICE Value<Functor> reduce_staged_vector(const ShortRowsParams<Functor>& p,
                                                   const typename Functor::In* from) {
  return reduce_vector(p.operands, Vec<typename Functor::In, N>::load(from));
}

// Runs of a fixed size need no address arithmetic, and every thread takes the same ones.
template <int N, int kRun, typename Functor, typename M = MonoidOf<Functor>>
FASTOPS_DEVICE Value<Functor> reduce_row(const ShortRowsParams<Functor>& p,
                                         const typename Functor::In* from, int length) {
  Value<Functor> result = M::identity();
#pragma unroll 1
  for (; length >= kRun * N; length -= kRun * N, from += kRun * N) {
    accumulate<M>(result, tree_reduce<M, kRun>(
                              [&](int i) { return reduce_staged_vector<N>(p, from + i * N); }));
  }
  if constexpr (kRun > 1) {
    if (length > 0) accumulate<M>(result, reduce_row<N, kRun / 4>(p, from, length));
  }
  return result;
}

// A thread reduces kBatch rows at once, so that they share the cost of the loops and of the store.
template <int N, typename Functor, typename M = MonoidOf<Functor>>
FASTOPS_DEVICE void reduce_many_rows(const ShortRowsParams<Functor>& p,
                                     const typename Functor::In* staged, int first_row, int rows) {
  const int threads = blockDim.x;
#pragma unroll 1
  for (int row = threadIdx.x; row < rows; row += kBatch * threads) {
    const typename Functor::In* from[kBatch];
    int count = 0;
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      const bool exists = row + u * threads < rows;
      from[u] = staged + (exists ? row + u * threads : row) * p.pitch;
      count += exists;
    }
    Value<Functor> results[kBatch];
#pragma unroll
    for (auto& result : results) result = M::identity();
#pragma unroll 1
    for (int i = 0; i < p.length; i += N) {
#pragma unroll
      for (int u = 0; u < kBatch; ++u)
        accumulate<M>(results[u], reduce_staged_vector<N>(p, from[u] + i));
    }
    p.operands.out.store(results, first_row + row, threads, count);
  }
}

// Rows that are whole vectors are read from shared memory as such; otherwise N is 1.
template <typename Functor, int N>
__global__ void __launch_bounds__(kThreads)
    reduce_short_rows(const __grid_constant__ ShortRowsParams<Functor> p) {
  p.operands.order_passes();

#pragma unroll 1
  for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    if (tile != blockIdx.x) sync_block();
    const int first_row = tile * p.rows_per_tile;
    const int rows = at_most(p.rows_per_tile, p.rows - first_row);
    const auto* staged =
        stage_run(p.operands.in, int64_t{first_row} * p.pitch, (rows - 1) * p.pitch + p.length);
    if (p.has_many_rows) {
      reduce_many_rows<N>(p, staged, first_row, rows);
      continue;
    }
#pragma unroll 1
    for (int row = threadIdx.x; row < rows; row += blockDim.x) {
      p.operands.store(reduce_row<N, N == 1 ? 16 : 4>(p, staged + row * p.pitch, p.length),
                       p.row_output(first_row + row).of[kOut]);
    }
  }
}

template <typename Functor>
Status launch_kernel(const ShortRowsPlan& plan, const Operands<Functor>& operands, const Pass& pass,
                     const Context& context) {
  ShortRowsParams<Functor> p{operands};
  p.tiles = pass.grid.tiles;
  p.rows = pass.kept.numel();
  p.rows_per_tile = plan.rows_per_tile;
  p.length = pass.inner.size;
  p.pitch = plan.pitch;
  p.has_many_rows = plan.has_many_rows;
  p.row_output = decltype(p.row_output)(pass.kept);
  constexpr int N = kVecSizeOf<typename Functor::In>;
  return launch(pass.vec_size == 1 ? reduce_short_rows<Functor, 1> : reduce_short_rows<Functor, N>,
                pass.grid, context, p);
}

}  // namespace fastops::reduce
