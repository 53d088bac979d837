// Where a reduction's sums go. The output's dtype is a run-time choice: it is made once per sum,
// not once per term.
#pragma once

#include "kernels/common/vec.cuh"
#include "kernels/reduce/plan.h"

namespace fastops::reduce {

template <typename S>
struct Sink {
  void* data;
  S scale;
  DType dtype;

  static Sink for_result(const Problem& problem) {
    return {problem.out, static_cast<S>(problem.scale), problem.out_dtype};
  }
  static Sink for_partials(const Call& call) {
    return {call.partials, 1, accumulator_of(call.problem.in_dtype)};
  }

  // Stores the first `count` of `sums`, `step` apart.
  template <int N>
  FASTOPS_DEVICE void store(const S (&sums)[N], int64_t offset, int64_t step, int count) const {
    if constexpr (std::is_same_v<S, float>) {
      if (dtype == DType::kFloat16) return store_as<Half>(sums, offset, step, count);
      if (dtype == DType::kBFloat16) return store_as<BFloat16>(sums, offset, step, count);
    }
    store_as<S>(sums, offset, step, count);
  }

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

// A sum, and the number of terms in it.
template <typename S>
struct alignas(2 * sizeof(S)) Tally {
  S sum, count;

  FASTOPS_DEVICE Tally operator+(Tally other) const {
    return {sum + other.sum, count + other.count};
  }
  FASTOPS_DEVICE void operator+=(Tally other) { *this = *this + other; }

  friend FASTOPS_DEVICE Tally shuffle_xor(Tally value, int lane_mask) {
    return {fastops::shuffle_xor(value.sum, lane_mask),
            fastops::shuffle_xor(value.count, lane_mask)};
  }
};

template <typename S>
struct Sink<Tally<S>> {
  Tally<S>* partials;
  Sink<S> means;
  int64_t* counts;

  static Sink for_result(const Problem& problem) {
    return {nullptr, Sink<S>::for_result(problem), problem.counts};
  }
  static Sink for_partials(const Call& call) { return {static_cast<Tally<S>*>(call.partials)}; }

  template <int N>
  FASTOPS_DEVICE void store(const Tally<S> (&tallies)[N], int64_t offset, int64_t step,
                            int count) const {
    if (partials) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i < count) partials[offset + i * step] = tallies[i];
      }
      return;
    }
    S quotients[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const S terms = at_least(tallies[i].count, S{1});
      quotients[i] = tallies[i].sum / terms;
      if (counts && i < count) counts[offset + i * step] = to_int64(terms);
    }
    means.store(quotients, offset, step, count);
  }
};

}  // namespace fastops::reduce
