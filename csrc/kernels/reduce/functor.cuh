// What an op hands to the reduction engine. A functor names its input, its monoid (see
// core/monoids.cuh) and its traits, and turns an element into a term as it is loaded:
//
//   using In = T;
//   using Monoid = Sum<float>;
//   static constexpr reduce::Traits kTraits{};
//   Monoid::Value operator()(T) const;
//
// A Value may be a struct of 8 or 16 bytes, aligned to its size. Its monoid then also has
// `finalize(Value)`, which gives the float or double to store.
#pragma once

#include "kernels/core/monoids.cuh"
#include "kernels/core/vec.cuh"

namespace fastops::reduce {

struct Traits {
  bool masked = false;  // The problem has a mask, and the result is the mean of the terms it picks.
  // Compiles only two kernels, vectors of rows and scalar columns. They take any input with terms.
  bool is_basic = false;
};

template <typename Functor>
constexpr bool kIsMasked = Functor::kTraits.masked;

// The sum of some terms, and their number.
template <typename T>
struct Mean {
  struct alignas(2 * sizeof(T)) Value {
    T sum, count;
  };

  static FASTOPS_DEVICE Value identity() { return {}; }
  static FASTOPS_DEVICE Value combine(Value a, Value b) {
    return {a.sum + b.sum, a.count + b.count};
  }
  static FASTOPS_DEVICE T divisor(Value value) { return at_least(value.count, T{1}); }
  static FASTOPS_DEVICE T finalize(Value value) { return value.sum / divisor(value); }
};

// The functor whose terms are its elements: that of a plain sum, and of every second pass.
template <typename T, typename M = Sum<Math<T>>, bool kIsBasic = false>
struct Plain {
  using In = T;
  using Monoid = M;
  static constexpr Traits kTraits{.is_basic = kIsBasic};

  FASTOPS_DEVICE typename M::Value operator()(T x) const {
    if constexpr (kIs16BitFloat<T>)
      return to_float(x);
    else
      return x;
  }
};

template <typename Functor>
using MonoidOf = typename Functor::Monoid;
template <typename Functor>
using Value = typename Functor::Monoid::Value;

// Partial results lie side by side, so a struct, which only they have, is always loaded in vectors.
template <typename T>
constexpr int kMinVecSize = std::is_arithmetic_v<T> || kIs16BitFloat<T> ? 1 : kVecSizeOf<T>;

}  // namespace fastops::reduce
