// Ways to add terms up, each in a fixed order.
#pragma once

#include "kernels/core/platform.cuh"
#include "kernels/reduce/plan.h"

namespace fastops::reduce {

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
