// A switch over a range of numbers, which the compiler turns into one jump.
#pragma once

#include <type_traits>

#include "kernels/core/platform.cuh"

namespace fastops::fuse {

// Calls `f` with `number` as a compile-time constant. It must be less than kCount.
template <int kCount, typename F>
FASTOPS_DEVICE void dispatch(unsigned number, F&& f) {
  static_assert(kCount <= 384);
  // clang-format off
#define FASTOPS_CASE(n) case n: if constexpr (n < kCount) return f(std::integral_constant<int, n>{}); else break;
#define FASTOPS_4_CASES(n) FASTOPS_CASE(n) FASTOPS_CASE(n + 1) FASTOPS_CASE(n + 2) FASTOPS_CASE(n + 3)
#define FASTOPS_16_CASES(n) FASTOPS_4_CASES(n) FASTOPS_4_CASES(n + 4) FASTOPS_4_CASES(n + 8) FASTOPS_4_CASES(n + 12)
#define FASTOPS_64_CASES(n) FASTOPS_16_CASES(n) FASTOPS_16_CASES(n + 16) FASTOPS_16_CASES(n + 32) FASTOPS_16_CASES(n + 48)
  switch (number) {
    FASTOPS_64_CASES(0) FASTOPS_64_CASES(64) FASTOPS_64_CASES(128) FASTOPS_64_CASES(192) FASTOPS_64_CASES(256) FASTOPS_64_CASES(320)
  }
#undef FASTOPS_64_CASES
#undef FASTOPS_16_CASES
#undef FASTOPS_4_CASES
#undef FASTOPS_CASE
  // clang-format on
  __builtin_unreachable();
}

}  // namespace fastops::fuse
