// What a reduction computes, and how threads, warps and blocks combine their parts of it.
//
// A monoid has a `Value` type, an `identity()`, and a `combine(a, b)` that is associative and
// commutative, but for rounding. Everything here combines in a fixed order, so results repeat.
#pragma once

#include "kernels/core/math.cuh"
#include "kernels/core/reduce_op.h"

namespace fastops {

// Integers wrap. An extreme of floats is NaN if either is, and counts -0 as less than +0.
template <ReduceOp kOp, typename T>
struct BasicMonoid {
  using Value = T;

  static FASTOPS_DEVICE T identity() {
    constexpr T kIdentity = identity_of<T>(kOp);
    return kIdentity;
  }

  static FASTOPS_DEVICE T combine(T a, T b) {
    if constexpr (std::is_integral_v<T>) {
      if (kOp == ReduceOp::kSum) return static_cast<uint64_t>(a) + b;
      return kOp == ReduceOp::kMaximum ? at_least(a, b) : at_most(a, b);
    } else {
      if (kOp == ReduceOp::kSum) return a + b;
      return kOp == ReduceOp::kMaximum ? maximum(a, b) : minimum(a, b);
    }
  }
};

template <typename T>
using Sum = BasicMonoid<ReduceOp::kSum, T>;
template <typename T>
using Max = BasicMonoid<ReduceOp::kMaximum, T>;
template <typename T>
using Min = BasicMonoid<ReduceOp::kMinimum, T>;

template <typename M>
FASTOPS_DEVICE void accumulate(typename M::Value& accumulator, typename M::Value term) {
  accumulator = M::combine(accumulator, term);
}

// Of term(0) to term(kCount - 1), pairwise, which rounds less than a running sum.
template <typename M, int kCount, typename TermAt>
FASTOPS_DEVICE typename M::Value tree_reduce(TermAt&& term, int first = 0) {
  if constexpr (kCount == 1) {
    return term(first);
  } else {
    return M::combine(tree_reduce<M, kCount / 2>(term, first),
                      tree_reduce<M, kCount / 2>(term, first + kCount / 2));
  }
}

// A struct goes through the shuffle word by word.
template <typename T>
FASTOPS_DEVICE T shuffle_value(T value, int lane_mask) {
  if constexpr (std::is_arithmetic_v<T>) {
    return shuffle_xor(value, lane_mask);
  } else {
    uint32_t words[sizeof(T) / 4];
    memcpy(words, &value, sizeof(T));
#pragma unroll
    for (uint32_t& word : words) word = shuffle_xor(word, lane_mask);
    return bit_cast<T>(words);
  }
}

// A butterfly over groups of `lanes` neighbours, or over every `step`-th of them. Each lane gets
// its group's result. The whole warp must call this. Unrolling is faster, and takes more code.
template <typename M, bool kUnrolls = false>
FASTOPS_DEVICE typename M::Value warp_reduce(typename M::Value value, int lanes, int step = 1) {
#pragma unroll(kUnrolls ? 5 : 1)
  for (int distance = step; distance < (kUnrolls ? kWarpSize : lanes); distance *= 2) {
    if (distance >= lanes) break;
    accumulate<M>(value, shuffle_value(value, distance));
  }
  return value;
}

// Combines the results of groups of `warps` neighbouring warps, through `partial(warp)` in shared
// memory. A group starts at a multiple of `warp_mask + 1`, a power of two. Each thread gets its
// group's result. The whole block must call this, and not again on that memory before a barrier.
template <typename M, bool kUnrolls = false, typename PartialOf>
FASTOPS_DEVICE typename M::Value block_reduce(typename M::Value of_warp, unsigned thread, int warps,
                                              int warp_mask, PartialOf&& partial) {
  const unsigned warp = thread / kWarpSize;
  if (thread % kWarpSize == 0) partial(warp) = of_warp;
  sync_block();
  const int other = thread & warp_mask;
  return warp_reduce<M, kUnrolls>(
      other < warps ? partial((warp & ~warp_mask) + other) : M::identity(), warps);
}

}  // namespace fastops
