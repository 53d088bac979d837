// Where a reduction's sums go. The output's dtype is a run-time choice: it is made once per sum,
// not once per term.
#pragma once

#include "kernels/core/encode.cuh"
#include "kernels/reduce/functor.cuh"
#include "kernels/reduce/run.h"

namespace fastops::reduce {

template <typename S>
struct Sink {
  void* data;
  S scale;
  DType dtype;

  static Sink for_result(const Problem& problem) {
    return {problem.out, static_cast<S>(problem.scale), problem.out_dtype};
  }
  static Sink for_partials(const Job& job) {
    return {job.partials, 1, math_dtype(job.problem.in_dtype)};
  }

  // Stores the first `count` of `sums`, `step` apart.
  template <int N>
  FASTOPS_DEVICE void store(const S (&sums)[N], int64_t offset, int64_t step, int count) const {
    if constexpr (std::is_same_v<S, float>) {
      // One branch for all the stores. With one in each, the column kernels need more registers.
      if (dtype == DType::kFloat16) return store_as<DType::kFloat16>(sums, offset, step, count);
      if (dtype == DType::kBFloat16) return store_as<DType::kBFloat16>(sums, offset, step, count);
    }
    store_as<kMathDType<S>>(sums, offset, step, count);
  }

 private:
  template <DType kTo, int N>
  FASTOPS_DEVICE auto encoded(const S* sums) const {
    const auto scaled = Vec<S, N>::generate([&](int i) { return sums[i] * scale; });
    return encode<Bits<width_of(kTo)>, Encodes::kFloats>({kTo}, scaled);
  }

  template <DType kTo, int N>
  FASTOPS_DEVICE void store_as(const S (&sums)[N], int64_t offset, int64_t step, int count) const {
    using T = Bits<width_of(kTo)>;
    constexpr int kPart = N < kVecSizeOf<T> ? N : kVecSizeOf<T>;
    T* to = static_cast<T*>(data) + offset;
    if (N == 1 || (step == 1 && count == N && misalignment<kPart>(to) == 0)) {
#pragma unroll
      for (int part = 0; part < N; part += kPart) {
        encoded<kTo, kPart>(sums + part).store(to + part);
      }
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i < count) encoded<kTo, 1>(sums + i).store(to + i * step);
      }
    }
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
  static Sink for_partials(const Job& job) { return {static_cast<Tally<S>*>(job.partials)}; }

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
