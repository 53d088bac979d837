// A switch over a range of numbers, which the compiler turns into one jump.
#pragma once

#include <type_traits>

#include "kernels/core/platform.cuh"

namespace fastops::fuse {

// Calls `f` with `number` as a compile-time constant, and says whether it was less than kCount.
template <int kCount, typename F>
FASTOPS_DEVICE bool dispatch(unsigned number, F&& f) {
  static_assert(kCount <= 512);
  // clang-format off
#define FASTOPS_CASE(n) case n: if constexpr (n < kCount) return f(std::integral_constant<int, n>{}), true; else break;
#define FASTOPS_4_CASES(n) FASTOPS_CASE(n) FASTOPS_CASE(n + 1) FASTOPS_CASE(n + 2) FASTOPS_CASE(n + 3)
#define FASTOPS_16_CASES(n) FASTOPS_4_CASES(n) FASTOPS_4_CASES(n + 4) FASTOPS_4_CASES(n + 8) FASTOPS_4_CASES(n + 12)
#define FASTOPS_64_CASES(n) FASTOPS_16_CASES(n) FASTOPS_16_CASES(n + 16) FASTOPS_16_CASES(n + 32) FASTOPS_16_CASES(n + 48)
#define FASTOPS_256_CASES(n) FASTOPS_64_CASES(n) FASTOPS_64_CASES(n + 64) FASTOPS_64_CASES(n + 128) FASTOPS_64_CASES(n + 192)
  switch (number) {
    FASTOPS_256_CASES(0) FASTOPS_256_CASES(256)
  }
#undef FASTOPS_256_CASES
#undef FASTOPS_64_CASES
#undef FASTOPS_16_CASES
#undef FASTOPS_4_CASES
#undef FASTOPS_CASE
  // clang-format on
  return false;
}

// In a specialized kernel, the number is such a constant already.
template <int kCount, int kNumber, typename F>
FASTOPS_DEVICE bool dispatch(std::integral_constant<int, kNumber> number, F&& f) {
  static_assert(kNumber < kCount);
  return f(number), true;
}

// Calls `f` with each number from kFirst up to kEnd, as a compile-time constant.
template <int kFirst, int kEnd, typename F>
FASTOPS_DEVICE void unroll(F&& f) {
  if constexpr (kEnd - kFirst == 1) {
    f(std::integral_constant<int, kFirst>{});
  } else if constexpr (kEnd - kFirst > 1) {
    unroll<kFirst, (kFirst + kEnd) / 2>(f);
    unroll<(kFirst + kEnd) / 2, kEnd>(f);
  }
}

}  // namespace fastops::fuse
