// What every reduction kernel reads and writes.
//
// A functor turns an element into a term as it is loaded:
//
//   using In = T;
//   Math<T> operator()(T) const;
//
// If it derives from Masked, the call has a mask, and the result is the mean of the terms it picks.
#pragma once

#include "kernels/common/indexer.cuh"
#include "kernels/common/window.cuh"
#include "kernels/reduce/sink.cuh"

namespace fastops::reduce {

struct Masked {};

template <typename T>
struct Widen {
  using In = T;
  FASTOPS_DEVICE Math<T> operator()(T x) const { return widen(x); }
};

template <typename Op>
constexpr bool kIsMasked = std::is_base_of_v<Masked, Op>;

template <typename Op>
using Sum = std::conditional_t<kIsMasked<Op>, Tally<Math<typename Op::In>>, Math<typename Op::In>>;

// Partial sums lie side by side, so a type that only they have needs no kernels for single
// elements.
template <typename T>
constexpr int kFewestLanes = 1;
template <typename S>
constexpr int kFewestLanes<Tally<S>> = kLanesOf<Tally<S>>;

// Offsets are computed for the input and, if there is one, the mask.
template <typename Op>
constexpr int kSources = 1 + kIsMasked<Op>;

// Where a term is.
template <typename Op, typename Offset = int64_t>
struct Place : Offsets<Offset, kSources<Op>> {
  using Base = Offsets<Offset, kSources<Op>>;

  Place() = default;
  FASTOPS_DEVICE Place(const Base& offsets) : Base(offsets) {}

  // From offsets that include the output's.
  FASTOPS_DEVICE explicit Place(const Offsets<Offset, 1 + kSources<Op>>& all) {
#pragma unroll
    for (int k = 0; k < kSources<Op>; ++k) this->of[k] = all.of[kIn + k];
  }

  // As a step along `dim`.
  explicit Place(const Dim& dim) { std::copy_n(dim.stride + kIn, kSources<Op>, this->of); }

  FASTOPS_DEVICE Offset in() const { return this->of[0]; }
  FASTOPS_DEVICE Offset mask() const { return this->of[kSources<Op> - 1]; }

  FASTOPS_DEVICE Place moved(Offset count, const Place& step) const {
    Place place = *this;
#pragma unroll
    for (int k = 0; k < kSources<Op>; ++k) place.of[k] += count * step.of[k];
    return place;
  }

  // Along a dimension on which the input has stride 1, unless vectors have one lane.
  template <int N>
  FASTOPS_DEVICE Place along(Offset count, Place step) const {
    if (N > 1) step.of[0] = 1;
    return moved(count, step);
  }
};

// The mask's bytes for a vector of terms.
template <int N>
using Flags = Vec<uint8_t, N>;

template <typename Op>
struct Operands {
  using T = typename Op::In;

  Op op;
  bool has_second_pass;
  Span<T, int64_t> in;
  Sink<Sum<Op>> out;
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
  FASTOPS_DEVICE Sum<Op> term(T x, uint8_t flag = 1) const {
    if constexpr (kIsMasked<Op>) {
      return flag ? Sum<Op>{op(x), 1} : Sum<Op>{};
    } else {
      return op(x);
    }
  }

  template <typename Offset>
  FASTOPS_DEVICE uint8_t flag_at(const Place<Op, Offset>& at) const {
    return kIsMasked<Op> ? mask[at.mask()] : 1;
  }

  template <typename Offset>
  FASTOPS_DEVICE Sum<Op> term_at(const Place<Op, Offset>& at) const {
    return term(in.data[at.in()], flag_at(at));
  }

  // For the vectors at `place(u)` that exist, each of which has `lanes` terms that lie `step` apart
  // in the mask. One branch serves them all, so that their loads are in flight together.
  template <int N, int kCount, typename PlaceOf, typename Exists>
  FASTOPS_DEVICE void load_flags(Flags<N> (&flags)[kCount], int64_t step, int lanes,
                                 PlaceOf&& place, Exists&& exists) const {
    if constexpr (kIsMasked<Op>) {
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
      if (step == 1 && lanes == N && !misaligned) {
        return load_each([](const uint8_t* from) { return Flags<N>::load(from); });
      }
      load_each([&](const uint8_t* from) {
        return Flags<N>::generate([&](int i) { return i < lanes ? from[i * step] : 0; });
      });
    }
  }

  FASTOPS_DEVICE void store(Sum<Op> sum, int64_t offset) const {
    out.template store<1>({sum}, offset, 1, 1);
  }
};

// Long walks read about 2% faster past the L1, and short ones slower.
template <bool kStreams, int N, typename T>
FASTOPS_DEVICE Vec<T, N> load_terms(const T* from) {
  if constexpr (kStreams && N == kLanesOf<T>) {
    return bit_cast<Vec<T, N>>(load_once(from));
  } else {
    return Vec<T, N>::load(from);
  }
}

// Adds in pairs, which rounds less than a running sum.
template <int kCount, typename TermAt>
FASTOPS_DEVICE auto sum_in_pairs(TermAt&& term, int first = 0) {
  if constexpr (kCount == 1) {
    return term(first);
  } else {
    return sum_in_pairs<kCount / 2>(term, first) +
           sum_in_pairs<kCount / 2>(term, first + kCount / 2);
  }
}

template <typename Op, int N>
FASTOPS_DEVICE Sum<Op> sum_vector(const Operands<Op>& operands, const Vec<typename Op::In, N>& vec,
                                  const Flags<N>& flags = {}) {
  return sum_in_pairs<N>([&](int i) { return operands.term(vec[i], flags[i]); });
}

// The sum of `term` at `count` places in shared memory, `step` apart.
template <typename T, typename TermAt>
FASTOPS_DEVICE auto sum_staged(TermAt&& term, const T* from, int step, int count) {
  decltype(term(from)) sum{};
#pragma unroll 2
  for (; count >= kBatch; count -= kBatch, from += kBatch * step) {
    sum += sum_in_pairs<kBatch>([&](int i) { return term(from + i * step); });
  }
#pragma unroll
  for (int i = 0; i < kBatch - 1; ++i) {
    if (i < count) sum += term(from + i * step);
  }
  return sum;
}

// The sum over `lanes` neighbouring lanes, a power of two, or over every `step`-th of them.
template <typename S>
FASTOPS_DEVICE S sum_across_lanes(S value, int lanes, int step = 1) {
#pragma unroll 1
  for (int distance = step; distance < lanes; distance *= 2) {
    value += shuffle_xor(value, distance);
  }
  return value;
}

}  // namespace fastops::reduce
