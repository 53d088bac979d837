// What a kernel launch needs from its caller, and what it hands back.
#pragma once

#include <cstdint>

namespace fastops {

using Status = int;  // A cudaError_t.
constexpr Status kSuccess = 0;

constexpr int kWarpSize = 32;
constexpr int kVectorBytes = 16;

struct Queue {
  void* stream;
  int max_blocks;  // Every kernel strides over its tiles, so any cap gives the same result.
};

struct Grid {
  int64_t tiles;
  int threads;
  int shared_bytes = 0;
  // May start before the previous kernel ends; the kernel must call wait_for_previous_kernel().
  bool overlaps_previous = false;
};

template <typename T>
constexpr T ceil_div(T n, T d) {
  return (n + d - 1) / d;
}

template <typename T>
constexpr T round_up(T n, T multiple) {
  return ceil_div(n, multiple) * multiple;
}

constexpr int64_t ceil_power_of_two(int64_t n) {
  int64_t power = 1;
  while (power < n) power *= 2;
  return power;
}

constexpr int64_t floor_power_of_two(int64_t n) { return ceil_power_of_two(n + 1) / 2; }

}  // namespace fastops
