// Used when the fastest dimension is reduced. A group of threads, from one lane to a block,
// reduces each output or a share of it.
//
// An output's terms are one or more segments. Each is read as the aligned vectors inside it, in
// stretches, and the few elements before and after those are read as scalars.
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/reduce/operands.cuh"

namespace fastops::reduce {

template <typename Functor>
struct RowsParams {
  Operands<Functor> operands;
  int64_t length;  // Of a segment, in elements.
  Place<Functor> step;
  int64_t split_stride;
  int tiles, shares;
  int stretches, share;
  int stretch_vectors;
  int along_log2, group_log2;
  bool has_edges;
  bool has_long_batches;
  Divisor splits;
  Divisor segment_stretches;
  Indexer<int64_t, 1 + kSources<Functor>> output_offsets;
  Indexer<int64_t, kSources<Functor>> segment_offsets;
};

// Reduces kCount vectors, every `along`-th from `first` on, or those among the next `count`.
template <int N, int kCount, bool kWhole, typename Functor, typename M = MonoidOf<Functor>>
FASTOPS_DEVICE Value<Functor> reduce_batch(const RowsParams<Functor>& p,
                                           const Place<Functor>& first, int count) {
  const auto place = [&](int u) { return first.template along<N>(u * N << p.along_log2, p.step); };
  const auto exists = [&](int u) { return kWhole || u << p.along_log2 < count; };
  Vec<typename Functor::In, N> batch[kCount];
  Flags<N> flags[kCount];
#pragma unroll
  for (int u = 0; u < kCount; ++u) {
    if (exists(u))
      batch[u] = load_terms<kCount == kLongBatch, N>(p.operands.in.data + place(u).in());
  }
  p.operands.load_flags(flags, p.step.mask(), N, place, exists);
  const auto result_of = [&](int u) { return reduce_vector(p.operands, batch[u], flags[u]); };
  if constexpr (kWhole) {
    return tree_reduce<M, kCount>(result_of);
  } else {
    Value<Functor> result = M::identity();
#pragma unroll
    for (int u = 0; u < kCount; ++u) {
      if (exists(u)) accumulate<M>(result, result_of(u));
    }
    return result;
  }
}

// Reduces every `along`-th of `count` vectors.
template <int N, typename Functor, typename M = MonoidOf<Functor>>
FASTOPS_DEVICE Value<Functor> reduce_vectors(const RowsParams<Functor>& p, Place<Functor> at,
                                             int count) {
  Value<Functor> result = M::identity();
  const auto take_whole_batches = [&](auto size) {
    constexpr int kCount = decltype(size)::value;
#pragma unroll 1
    for (; count > (kCount - 1) << p.along_log2; count -= kCount << p.along_log2) {
      accumulate<M>(result, reduce_batch<N, kCount, true>(p, at, count));
      at = at.template along<N>(kCount * N << p.along_log2, p.step);
    }
  };
  if constexpr (sizeof(typename Functor::In) <= 4 && !kIsMasked<Functor>) {
    if (p.has_long_batches) take_whole_batches(std::integral_constant<int, kLongBatch>{});
  }
  take_whole_batches(std::integral_constant<int, kBatch>{});
  return count > 0 ? M::combine(result, reduce_batch<N, kBatch - 1, false>(p, at, count)) : result;
}

// Thread x's part of one stretch of a segment. The first stretch also has the edges.
template <int N, typename Functor, typename M = MonoidOf<Functor>>
FASTOPS_DEVICE Value<Functor> reduce_stretch(const RowsParams<Functor>& p,
                                             const Place<Functor>& segment, int stretch, int x) {
  using T = typename Functor::In;
  const T* data = p.operands.in.data;
  const auto place = [&](int64_t i) { return segment.template along<N>(i, p.step); };
  const int head = at_most<int64_t>(-misalignment<N>(data + segment.in()) & (N - 1), p.length);
  const uint64_t body = p.length - head;
  const int first = stretch * p.stretch_vectors;
  const int count = at_most(static_cast<int>(body / N) - first, p.stretch_vectors) - x;
  const Place<Functor> start = place(head + int64_t{first + x} * N);
  if (N == 1 || !p.has_edges || stretch > 0) return reduce_vectors<N>(p, start, count);

  // The edges go to the last threads, which have the fewest vectors. Their first loads are in
  // flight while the vectors are read.
  const int tail = body % N, along = 1 << p.along_log2, edge = along - 1 - x;
  const int64_t after = p.length - tail;
  const T first_head = edge < head ? data[place(edge).in()] : T{};
  const T first_tail = edge < tail ? data[place(after + edge).in()] : T{};
  Value<Functor> result = reduce_vectors<N>(p, start, count);
  const auto term = [&](T element, int64_t i) {
    return p.operands.term(element, p.operands.flag_at(place(i)));
  };
  accumulate<M>(result, M::combine(edge < head ? term(first_head, edge) : M::identity(),
                                   edge < tail ? term(first_tail, after + edge) : M::identity()));
#pragma unroll 1
  for (int i = edge + along; i < at_least(head, tail); i += along) {
    accumulate<M>(result,
                  M::combine(i < head ? p.operands.term_at(place(i)) : M::identity(),
                             i < tail ? p.operands.term_at(place(after + i)) : M::identity()));
  }
  return result;
}

template <typename Functor, int N>
__global__ void __launch_bounds__(kThreads, blocks_per_sm(kIsMasked<Functor>))
    reduce_rows(const __grid_constant__ RowsParams<Functor> p) {
  using M = MonoidOf<Functor>;
  p.operands.order_passes();
  const int group = 1 << p.group_log2;
  const int member = threadIdx.x & (group - 1);
  const int x = member & ((1 << p.along_log2) - 1), y = member >> p.along_log2;
#pragma unroll 1
  for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    if (tile != blockIdx.x && group > kWarpSize) sync_block();
    const int index = tile * (kThreads >> p.group_log2) + (threadIdx.x >> p.group_log2);
    const auto [output, split] = p.splits.divmod(index);
    const auto at = p.output_offsets(output);
    const int begin = split * p.share;
    const int end = index < p.shares ? begin + at_most(p.share, p.stretches - begin) : 0;

    Value<Functor> result = M::identity();
#pragma unroll 1
    for (int i = begin + y; i < end; i += group >> p.along_log2) {
      const auto [segment, stretch] = p.segment_stretches.divmod(i);
      accumulate<M>(result, reduce_stretch<N>(
                                p, Place<Functor>(p.segment_offsets(segment, Place<Functor>(at))),
                                stretch, x));
    }
    result = warp_reduce<M>(result, at_most(group, kWarpSize));
    if (const int warps = group / kWarpSize; warps > 1) {
      result = block_reduce<M>(result, threadIdx.x, warps, warps - 1, [](unsigned warp) -> auto& {
        return shared_memory<Value<Functor>>()[warp];
      });
    }
    if (member == 0 && index < p.shares) {
      if (kCountersTakeRegisters && kIsMasked<Functor>) {
        // Found again, since there was no register to keep the place in.
        const auto [same_output, same_split] = p.splits.divmod(
            tile * (kThreads >> p.group_log2) + (fresh_thread_index() >> p.group_log2));
        p.operands.store(result,
                         p.output_offsets(same_output).of[kOut] + same_split * p.split_stride);
      } else {
        p.operands.store(result, at.of[kOut] + split * p.split_stride);
      }
    }
  }
}

template <typename Functor>
Status launch_kernel(const RowsPlan& plan, const Operands<Functor>& operands, const Pass& pass,
                     const Context& context) {
  const int64_t segment_stretches = ceil_div<int64_t>(plan.vectors, plan.stretch_vectors);
  RowsParams<Functor> p{operands, pass.inner.size, Place<Functor>(pass.inner), pass.split_stride};
  p.tiles = pass.grid.tiles;
  p.shares = pass.kept.numel() * pass.splits;
  p.stretches = segment_stretches * pass.reduced.numel();
  p.share = pass.share;
  p.stretch_vectors = plan.stretch_vectors;
  p.along_log2 = __builtin_ctz(plan.along);
  p.group_log2 = __builtin_ctz(plan.along * plan.across);
  p.has_edges = !plan.aligned;
  p.has_long_batches = plan.has_long_batches;
  p.splits = Divisor(pass.splits);
  p.segment_stretches = Divisor(segment_stretches);
  p.output_offsets = decltype(p.output_offsets)(pass.kept);
  p.segment_offsets = decltype(p.segment_offsets)(pass.reduced, kIn);
  constexpr int N = kVecSizeOf<typename Functor::In>;
  constexpr int kFew = Functor::kTraits.is_basic ? N : kMinVecSize<typename Functor::In>;
  if (pass.vec_size < kFew) return kNotCompiled;
  const auto kernel = pass.vec_size < N ? reduce_rows<Functor, kFew> : reduce_rows<Functor, N>;
  return launch(kernel, pass.grid, context, p);
}

}  // namespace fastops::reduce
