// Used when the fastest dimension is kept. A vector holds N different outputs, so a thread keeps N
// accumulators as it walks down the rows; threads that took other rows then combine in shared
// memory.
//
// With vectors of one element it takes any layout, and so serves small calls too.
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/reduce/operands.cuh"

namespace fastops::reduce {

template <typename Functor>
struct ColumnsParams {
  Operands<Functor> operands;
  int64_t width, load_width;  // In elements.
  Place<Functor> step, row_step;
  int64_t out_step;
  int64_t split_stride;
  int tiles, items;  // An item is one vector of outputs.
  int rows, share;
  int across;
  int leftover;
  bool combines_as_block;
  // A block's accumulators are a matrix of this many rows and columns, and so many lanes combine a
  // column.
  int block_rows, block_columns, lanes_log2;
  Divisor along, item_tiles, row_vectors;
  Indexer<int64_t, 1 + kSources<Functor>> outer_offsets;
  Indexer<int64_t, kSources<Functor>> row_offsets;
};

// A thread's vector of outputs, of which the first `count` exist.
template <typename Functor, int N>
struct Column {
  Place<Functor> top;
  int count;
  Value<Functor> results[N];
};

template <int N, typename Functor, typename M = MonoidOf<Functor>>
FASTOPS_DEVICE void accumulate_near_an_end(const ColumnsParams<Functor>& p,
                                           Column<Functor, N>& column, int row, int end) {
#pragma unroll 1
  for (; row < end; row += p.across) {
    const Place<Functor> at = p.row_offsets(row, column.top);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i < column.count)
        accumulate<M>(column.results[i], p.operands.term_at(at.template along<N>(i, p.step)));
    }
  }
}

// Accumulates kCount rows, `across` apart, of which all but the first may lie past `end` unless
// kWhole.
template <bool kAligned, bool kWhole, int kCount, int N, typename Functor>
FASTOPS_DEVICE void accumulate_rows(const ColumnsParams<Functor>& p, Column<Functor, N>& column,
                                    int first, int end) {
  using M = MonoidOf<Functor>;
  using T = typename Functor::In;
  const auto exists = [&](int u) { return kWhole || u == 0 || first + u * p.across < end; };
  Place<Functor> rows[kCount];
  if (kCount == kLongBatch || p.row_offsets.is_linear()) {
#pragma unroll
    for (int u = 0; u < kCount; ++u) {
      rows[u] = u ? rows[u - 1].moved(p.across, p.row_step) : column.top.moved(first, p.row_step);
    }
  } else {
#pragma unroll
    for (int u = 0; u < kCount; ++u) rows[u] = p.row_offsets(first + u * p.across, column.top);
  }

  if constexpr (!kAligned) {
    bool near_an_end = false;
#pragma unroll
    for (int u = 0; u < kCount; ++u) {
      near_an_end |= exists(u) && !p.operands.in.holds(rows[u].in() - N, 3 * N);
    }
    if (near_an_end) {
      return accumulate_near_an_end(p, column, first, at_most(first + kCount * p.across, end));
    }
  }

  Window windows[kCount];
#pragma unroll
  for (int u = 0; u < kCount; ++u) {
    if (!exists(u)) continue;
    if (kAligned) {
      windows[u].put(load_terms<kCount == kLongBatch, N>(p.operands.in.data + rows[u].in()));
    } else {
      windows[u].template load<N>(p.operands.in.data + rows[u].in());
    }
  }
  Flags<N> flags[kCount];
  p.operands.load_flags(
      flags, p.step.mask(), kAligned ? N : column.count, [&](int u) { return rows[u]; }, exists);

  // In pairs of rows: a tree over all of them would hold more registers than there are.
#pragma unroll
  for (int u = 0; u < kCount; u += 2) {
    if (!exists(u)) break;
    const Vec<T, N> a = windows[u].template extract<T, N>();
    const int next = (u + 1) % kCount;
    if (next && exists(next)) {
      const Vec<T, N> b = windows[next].template extract<T, N>();
#pragma unroll
      for (int i = 0; i < N; ++i) {
        accumulate<M>(column.results[i], M::combine(p.operands.term(a[i], flags[u][i]),
                                                    p.operands.term(b[i], flags[next][i])));
      }
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i)
        accumulate<M>(column.results[i], p.operands.term(a[i], flags[u][i]));
    }
  }
}

// With few threads across the rows, the first of them combines the others' results with its own.
template <typename Functor, int N, typename M = MonoidOf<Functor>>
FASTOPS_DEVICE void collect_in_first_row(const ColumnsParams<Functor>& p, int y,
                                         Value<Functor> (&results)[N]) {
  Value<Functor>* slot = shared_memory<Value<Functor>>() + threadIdx.x;
  if (y > 0) {
#pragma unroll
    for (int i = 0; i < N; ++i) slot[i * kThreads] = results[i];
  }
  sync_block();
#pragma unroll 1
  for (int other = 1; y == 0 && other < p.across; ++other) {
    slot += p.along.value();
#pragma unroll
    for (int i = 0; i < N; ++i) accumulate<M>(results[i], slot[i * kThreads]);
  }
}

// With many, or with several rows to a load, the whole block reduces a matrix of them by column.
template <typename Functor, int N, typename M = MonoidOf<Functor>>
FASTOPS_DEVICE void combine_and_store(const ColumnsParams<Functor>& p,
                                      const Value<Functor> (&results)[N], int first_item,
                                      int64_t split_offset) {
  Value<Functor>* matrix = shared_memory<Value<Functor>>();
#pragma unroll
  for (int i = 0; i < N; ++i) matrix[threadIdx.x * N + i] = results[i];
  sync_block();

  // Neighbouring lanes take different columns, which lie in different banks.
  const int lanes = 1 << p.lanes_log2, per_warp = kWarpSize >> p.lanes_log2;
  const int lane = threadIdx.x % kWarpSize, member = lane >> (5 - p.lanes_log2);
#pragma unroll 1
  for (int first = threadIdx.x / kWarpSize * per_warp; first < p.block_columns;
       first += kThreads >> p.lanes_log2) {
    const int c = first + (lane & (per_warp - 1));
    const int count = c < p.block_columns ? (p.block_rows - member + lanes - 1) >> p.lanes_log2 : 0;
    const Value<Functor>* top = matrix + member * p.block_columns + c;
    Value<Functor> result = reduce_staged<M>([](const Value<Functor>* at) { return *at; }, top,
                                             lanes * p.block_columns, count);
    result = warp_reduce<M>(result, kWarpSize, per_warp);

    const int item = first_item + static_cast<unsigned>(c) / N;
    const auto [outer, vector] = p.row_vectors.divmod(item);
    const int64_t column = int64_t{vector} * N + (c & (N - 1));
    if (member == 0 && c < p.block_columns && item < p.items && column < p.width) {
      p.operands.store(result,
                       p.outer_offsets(outer).of[kOut] + split_offset + column * p.out_step);
    }
  }
}

// Long batches take registers, and so blocks per SM, that short walks would rather keep.
template <typename Functor, int N, bool kAligned, bool kLong>
__global__ void __launch_bounds__(kThreads, blocks_per_sm(kIsMasked<Functor>))
    reduce_columns(const __grid_constant__ ColumnsParams<Functor> p) {
  using M = MonoidOf<Functor>;
  p.operands.order_passes();
  const auto [y, x] = p.along.divmod(threadIdx.x);
#pragma unroll 1
  for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    if (tile != blockIdx.x) sync_block();
    const auto [split, item_tile] = p.item_tiles.divmod(tile);
    const int first_item = item_tile * p.along.value();
    const auto [outer, vector] = p.row_vectors.divmod(first_item + x);
    const int64_t left = int64_t{vector} * N;
    const bool works = first_item + x < p.items && y < p.across;
    const int begin = split * p.share;
    const int end = works ? begin + at_most(p.share, p.rows - begin) : 0;

    Column<Functor, N> column{
        Place<Functor>(p.outer_offsets(outer)).template along<N>(left, p.step),
        kAligned ? N : static_cast<int>(at_most<int64_t>(p.load_width - left, N))};
#pragma unroll
    for (auto& result : column.results) result = M::identity();
    int row = begin + y;
    if constexpr (kLong) {
#pragma unroll 1
      for (; row + (kLongBatch - 1) * p.across < end; row += kLongBatch * p.across) {
        accumulate_rows<kAligned, true, kLongBatch>(p, column, row, end);
      }
    }
    // Windows, flags and counts together leave registers for half a batch.
    constexpr int kCount = kIsMasked<Functor> && !kAligned ? kBatch / 2 : kBatch;
#pragma unroll 1
    for (; row + (kCount - 1) * p.across < end; row += kCount * p.across) {
      accumulate_rows<kAligned, true, kCount>(p, column, row, end);
    }
    if (row < end) accumulate_rows<kAligned, false, kCount - 1>(p, column, row, end);
    if (N > 1 && !kIsMasked<Functor> && left < p.leftover && works && split == 0 &&
        y == p.across - 1) {
      const auto* from = p.operands.in.data + column.top.moved(p.rows, p.row_step).in();
      const int count = p.leftover - left;
#pragma unroll
      for (int i = 0; i < N; ++i)
        accumulate<M>(column.results[i], i < count ? p.operands.term(from[i]) : M::identity());
    }

    if (p.combines_as_block) {
      combine_and_store(p, column.results, first_item, split * p.split_stride);
      continue;
    }
    if (p.across > 1) collect_in_first_row(p, y, column.results);
    if (works && y == 0) {
      const int64_t offset =
          p.outer_offsets(outer).of[kOut] + split * p.split_stride + left * p.out_step;
      p.operands.out.store(column.results, offset, p.out_step, column.count);
    }
  }
}

template <typename Functor>
Status launch_kernel(const ColumnsPlan& plan, const Operands<Functor>& operands, const Pass& pass,
                     const Context& context) {
  Layout rows = pass.reduced;
  if (plan.rows_per_load > 1)
    rows[0] = {rows[0].size / plan.rows_per_load, {0, pass.inner.size * plan.rows_per_load}};
  ColumnsParams<Functor> p{operands, pass.inner.size, pass.inner.size * plan.rows_per_load,
                           Place<Functor>(pass.inner)};
  if (rows.rank()) p.row_step = Place<Functor>(rows[0]);
  p.out_step = pass.inner.stride[kOut];
  p.split_stride = pass.split_stride;
  p.leftover = plan.leftover;
  p.tiles = pass.grid.tiles;
  p.items = pass.kept.numel() * plan.vectors;
  p.rows = rows.numel();
  p.share = pass.share;
  p.across = plan.across;
  p.combines_as_block = plan.combines_as_block;
  p.block_rows = plan.across * plan.rows_per_load;
  p.block_columns = plan.along * pass.vec_size / plan.rows_per_load;
  p.lanes_log2 = __builtin_ctz(plan.column_lanes);
  p.along = Divisor(plan.along);
  p.item_tiles = Divisor(pass.grid.tiles / pass.splits);
  p.row_vectors = Divisor(plan.vectors);
  p.outer_offsets = decltype(p.outer_offsets)(pass.kept);
  p.row_offsets = decltype(p.row_offsets)(rows, kIn);
  constexpr bool kIsBasic = Functor::kTraits.is_basic, kLong = !kIsMasked<Functor> && !kIsBasic;
  constexpr int N = kIsBasic ? 1 : kVecSizeOf<typename Functor::In>;
  constexpr int kFew = kMinVecSize<typename Functor::In>;
  if (pass.vec_size < kFew || pass.vec_size > N) return kNotCompiled;
  auto kernel = reduce_columns<Functor, N, /*kAligned=*/N == 1, false>;
  if (pass.vec_size < N) {
    kernel = plan.has_long_batches ? reduce_columns<Functor, kFew, true, kLong>
                                   : reduce_columns<Functor, kFew, true, false>;
  } else if (plan.aligned) {
    kernel = plan.has_long_batches ? reduce_columns<Functor, N, true, kLong>
                                   : reduce_columns<Functor, N, true, false>;
  }
  return launch(kernel, pass.grid, context, p);
}

}  // namespace fastops::reduce
