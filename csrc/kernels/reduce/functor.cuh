// What an op hands to the reduction engine. A functor names its type and traits, and turns an
// element into a term as it is loaded:
//
//   using In = T;
//   static constexpr reduce::Traits kTraits{};
//   Math<T> operator()(T) const;
#pragma once

#include <utility>

#include "kernels/core/vec.cuh"

namespace fastops::reduce {

struct Traits {
  bool masked = false;  // The problem has a mask, and the result is the mean of the terms it picks.
};

template <typename Functor>
constexpr bool kIsMasked = Functor::kTraits.masked;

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

// The functor of a plain sum, and of every second pass.
template <typename T>
struct Widen {
  using In = T;
  static constexpr Traits kTraits{};

  FASTOPS_DEVICE Math<T> operator()(T x) const { return widen(x); }
};

template <typename S>
struct Widen<Tally<S>> {
  using In = Tally<S>;
  static constexpr Traits kTraits{};

  FASTOPS_DEVICE In operator()(In x) const { return x; }
};

template <typename Functor>
using Term = decltype(std::declval<Functor>()(std::declval<typename Functor::In>()));

template <typename Functor>
using Sum = std::conditional_t<kIsMasked<Functor>, Tally<Term<Functor>>, Term<Functor>>;

// Partial sums lie side by side, so a type that only they have needs no kernels for single
// elements.
template <typename T>
constexpr int kMinVecSize = 1;
template <typename S>
constexpr int kMinVecSize<Tally<S>> = kVecSizeOf<Tally<S>>;

}  // namespace fastops::reduce
