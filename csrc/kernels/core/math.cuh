// Small helpers for arithmetic on elements.
#pragma once

#include <type_traits>

#include "kernels/core/platform.cuh"

namespace fastops {

template <typename T>
constexpr bool kIs16BitFloat = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

template <typename T>
FASTOPS_DEVICE Math<T> widen(T x) {
  if constexpr (kIs16BitFloat<T>) {
    return to_float(x);
  } else {
    return x;
  }
}

template <typename T>
FASTOPS_DEVICE T at_least(T x, T low) {
  return x < low ? low : x;
}

template <typename T>
FASTOPS_DEVICE T at_most(T x, T high) {
  return x > high ? high : x;
}

template <typename To, typename From>
FASTOPS_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

}  // namespace fastops
