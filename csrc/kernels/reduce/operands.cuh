// What every reduction kernel reads and writes.
#pragma once

#include "kernels/core/window.cuh"
#include "kernels/reduce/place.cuh"
#include "kernels/reduce/sink.cuh"

namespace fastops::reduce {

// The mask's bytes for a vector of terms.
template <int N>
using Flags = Vec<uint8_t, N>;

template <typename Functor>
struct Operands {
  using T = typename Functor::In;
  using M = MonoidOf<Functor>;

  Functor functor;
  bool has_second_pass;
  Span<T, int64_t> in;
  Sink<M> out;
  const uint8_t* mask;

  // Lets the second pass be launched while the first runs, and holds it until that has ended.
  FASTOPS_DEVICE void order_passes() const {
    if (has_second_pass) {
      let_next_kernel_start();
    } else {
      wait_for_previous_kernel();
    }
  }

  // A select and not a product, so that a NaN which is masked out stays out.
  FASTOPS_DEVICE Value<Functor> term(T x, uint8_t flag = 1) const {
    return !kIsMasked<Functor> || flag ? functor(x) : M::identity();
  }

  template <typename Offset>
  FASTOPS_DEVICE uint8_t flag_at(const Place<Functor, Offset>& at) const {
    return kIsMasked<Functor> ? mask[at.mask()] : 1;
  }

  template <typename Offset>
  FASTOPS_DEVICE Value<Functor> term_at(const Place<Functor, Offset>& at) const {
    return term(in.data[at.in()], flag_at(at));
  }

  // For the vectors at `place(u)` that exist, each of which has `count` terms that lie `step` apart
  // in the mask. One branch serves them all, so that their loads are in flight together.
  template <int N, int kCount, typename PlaceOf, typename Exists>
  FASTOPS_DEVICE void load_flags(Flags<N> (&flags)[kCount], int64_t step, int count,
                                 PlaceOf&& place, Exists&& exists) const {
    if constexpr (kIsMasked<Functor>) {
      const auto load_each = [&](auto load) {
#pragma unroll
        for (int u = 0; u < kCount; ++u)
          flags[u] = exists(u) ? load(mask + place(u).mask()) : Flags<N>{};
      };
      if (N == 1 || step == 0) {
        return load_each([](const uint8_t* from) { return Flags<N>::repeat(*from); });
      }
      int misaligned = 0;
#pragma unroll
      for (int u = 0; u < kCount; ++u) misaligned |= misalignment<N>(mask + place(u).mask());
      if (step == 1 && count == N && !misaligned) {
        return load_each([](const uint8_t* from) { return Flags<N>::load(from); });
      }
      load_each([&](const uint8_t* from) {
        return Flags<N>::generate([&](int i) { return i < count ? from[i * step] : 0; });
      });
    }
  }

  FASTOPS_DEVICE void store(Value<Functor> result, int64_t offset) const {
    out.template store<1>({result}, offset, 1, 1);
  }
};

// Long walks read about 2% faster past the L1, and short ones slower.
template <bool kStreams, int N, typename T>
FASTOPS_DEVICE Vec<T, N> load_terms(const T* from) {
  if constexpr (kStreams && N == kVecSizeOf<T>) {
    return bit_cast<Vec<T, N>>(load_once(from));
  } else {
    return Vec<T, N>::load(from);
  }
}

template <typename Functor, int N>
FASTOPS_DEVICE Value<Functor> reduce_vector(const Operands<Functor>& operands,
                                            const Vec<typename Functor::In, N>& vec,
                                            const Flags<N>& flags = {}) {
  return tree_reduce<MonoidOf<Functor>, N>([&](int i) { return operands.term(vec[i], flags[i]); });
}

// Of `term` at `count` places in shared memory, `step` apart.
template <typename M, typename T, typename TermAt>
FASTOPS_DEVICE auto reduce_staged(TermAt&& term, const T* from, int step, int count) {
  auto result = M::identity();
#pragma unroll 2
  for (; count >= kBatch; count -= kBatch, from += kBatch * step) {
    accumulate<M>(result, tree_reduce<M, kBatch>([&](int i) { return term(from + i * step); }));
  }
#pragma unroll
  for (int i = 0; i < kBatch - 1; ++i) {
    if (i < count) accumulate<M>(result, term(from + i * step));
  }
  return result;
}

}  // namespace fastops::reduce
