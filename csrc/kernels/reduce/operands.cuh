// What every reduction kernel reads and writes.
//
// A functor turns an element into a term as it is loaded:
//
//   using In = T;
//   Math<T> operator()(T) const;
#pragma once

#include "kernels/common/indexer.cuh"
#include "kernels/common/window.cuh"
#include "kernels/reduce/plan.h"

namespace fastops::reduce {

template <typename T>
struct Widen {
  using In = T;
  FASTOPS_DEVICE Math<T> operator()(T x) const { return widen(x); }
};

template <typename Op>
using Sum = Math<typename Op::In>;

// The output's dtype is a run-time choice: it is made once per sum, not once per term.
template <typename S>
struct Sink {
  void* data;
  S scale;
  DType dtype;

  // Stores the first `count` of `sums`, `step` apart.
  template <int N>
  FASTOPS_DEVICE void store(const S (&sums)[N], int64_t offset, int64_t step, int count) const {
    if constexpr (std::is_same_v<S, float>) {
      if (dtype == DType::kFloat16) return store_as<Half>(sums, offset, step, count);
      if (dtype == DType::kBFloat16) return store_as<BFloat16>(sums, offset, step, count);
    }
    store_as<S>(sums, offset, step, count);
  }

  FASTOPS_DEVICE void store(S sum, int64_t offset) const { store<1>({sum}, offset, 1, 1); }

 private:
  template <typename T, int N>
  FASTOPS_DEVICE void store_as(const S (&sums)[N], int64_t offset, int64_t step, int count) const {
    constexpr int kPart = N < kLanesOf<T> ? N : kLanesOf<T>;
    T* to = static_cast<T*>(data) + offset;
    if (N == 1 || (step == 1 && count == N && misalignment<kPart>(to) == 0)) {
#pragma unroll
      for (int part = 0; part < N; part += kPart) {
        Vec<T, kPart>::generate([&](int i) { return sums[part + i] * scale; }).store(to + part);
      }
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i < count) {
          Vec<T, 1>::generate([&](int) { return sums[i] * scale; }).store(to + i * step);
        }
      }
    }
  }
};

template <typename Op>
struct Operands {
  Op op;
  Span<typename Op::In, int64_t> in;
  Sink<Sum<Op>> out;
  bool has_second_pass;

  // Lets the second pass be launched while the first runs, and holds it until that has ended.
  FASTOPS_DEVICE void order_passes() const {
    if (has_second_pass) {
      let_next_kernel_start();
    } else {
      wait_for_previous_kernel();
    }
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
FASTOPS_DEVICE Sum<Op> sum_vector(const Op& op, const Vec<typename Op::In, N>& vec) {
  return sum_in_pairs<N>([&](int i) { return op(vec[i]); });
}

// The sum of `term` at `count` places in shared memory, `step` apart.
template <typename T, typename TermAt>
FASTOPS_DEVICE auto sum_staged(TermAt&& term, const T* from, int step, int count) {
  decltype(term(from)) sum = 0;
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

// The sum over `lanes` neighbouring lanes, a power of two.
template <typename S>
FASTOPS_DEVICE S sum_across_lanes(S value, int lanes) {
#pragma unroll 1
  for (int distance = lanes >> 1; distance > 0; distance >>= 1) {
    value += shuffle_xor(value, distance);
  }
  return value;
}

}  // namespace fastops::reduce
