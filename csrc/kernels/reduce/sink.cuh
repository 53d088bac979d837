// Where a reduction's results go. The output's dtype is a run-time choice: it is made once per
// result, not once per term.
#pragma once

#include "kernels/core/encode.cuh"
#include "kernels/reduce/functor.cuh"
#include "kernels/reduce/run.h"

namespace fastops::reduce {

template <typename T>
struct ScalarSink {
  void* data;
  T scale;
  DType dtype;

  static ScalarSink for_result(const Problem& problem) {
    return {problem.out, static_cast<T>(problem.scale), problem.out_dtype};
  }
  static ScalarSink for_partials(const Job& job) { return {job.partials, 1, kMathDType<T>}; }

  // Stores the first `count` of `values`, `step` apart.
  template <int N>
  FASTOPS_DEVICE void store(const T (&values)[N], int64_t offset, int64_t step, int count) const {
    if constexpr (std::is_same_v<T, float>) {
      // One branch for all the stores. With one in each, the column kernels need more registers.
      if (dtype == DType::kFloat16) return store_as<DType::kFloat16>(values, offset, step, count);
      if (dtype == DType::kBFloat16) return store_as<DType::kBFloat16>(values, offset, step, count);
    }
    store_as<kMathDType<T>>(values, offset, step, count);
  }

 private:
  template <DType kTo, int N>
  FASTOPS_DEVICE auto encoded(const T* values) const {
    using Out = Bits<width_of(kTo)>;
    if constexpr (std::is_integral_v<T>) {
      return Vec<Out, N>::generate([&](int i) -> Out { return values[i]; });
    } else {
      const auto scaled = Vec<T, N>::generate([&](int i) { return values[i] * scale; });
      return encode<Out, Encodes::kFloats>({kTo}, scaled);
    }
  }

  template <DType kTo, int N>
  FASTOPS_DEVICE void store_as(const T (&values)[N], int64_t offset, int64_t step,
                               int count) const {
    using Out = Bits<width_of(kTo)>;
    constexpr int kPart = N < kVecSizeOf<Out> ? N : kVecSizeOf<Out>;
    Out* to = static_cast<Out*>(data) + offset;
    if (N == 1 || (step == 1 && count == N && misalignment<kPart>(to) == 0)) {
#pragma unroll
      for (int part = 0; part < N; part += kPart) {
        encoded<kTo, kPart>(values + part).store(to + part);
      }
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i < count) encoded<kTo, 1>(values + i).store(to + i * step);
      }
    }
  }
};

// For a monoid whose values are structs. A first pass stores those whole.
template <typename M>
struct CompoundSink {
  using V = typename M::Value;
  using Result = decltype(M::finalize(V{}));

  V* partials;
  ScalarSink<Result> results;
  int64_t* counts;  // For the divisors of a Mean, or null.

  static CompoundSink for_result(const Problem& problem) {
    return {nullptr, ScalarSink<Result>::for_result(problem), problem.counts};
  }
  static CompoundSink for_partials(const Job& job) { return {static_cast<V*>(job.partials)}; }

  template <int N>
  FASTOPS_DEVICE void store(const V (&values)[N], int64_t offset, int64_t step, int count) const {
    if (partials) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i < count) partials[offset + i * step] = values[i];
      }
      return;
    }
    Result finals[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      finals[i] = M::finalize(values[i]);
      if constexpr (std::is_same_v<M, Mean<Result>>) {
        if (counts && i < count) counts[offset + i * step] = to_int64(M::divisor(values[i]));
      }
    }
    results.store(finals, offset, step, count);
  }
};

template <typename M>
using Sink = std::conditional_t<std::is_arithmetic_v<typename M::Value>,
                                ScalarSink<typename M::Value>, CompoundSink<M>>;

}  // namespace fastops::reduce
