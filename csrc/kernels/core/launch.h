// The shape of a launch, and the arithmetic that plans size it with.
#pragma once

#include <algorithm>

#include "kernels/core/call.h"

namespace fastops {

// Whether this is compiled at run time, for one program. See fuse/isa/specialization.h.
#ifdef FASTOPS_SPECIALIZATION
constexpr bool kIsSpecialized = true;
#else
constexpr bool kIsSpecialized = false;
#endif

constexpr int kWarpSize = 32;
constexpr int kVectorBytes = 16;
constexpr int kSectorBytes = 32;            // The least that moves to or from DRAM.
constexpr int kLineBytes = 128;             // Of the caches.
constexpr int kMaxSharedBytes = 48 * 1024;  // What any GPU gives a block without being asked.

// For a plan that names a kernel which its functor lacks. That would be a fault in the planner.
constexpr Reason kNotCompiled = "the planned kernel was not compiled";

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

// How many parts `size` needs, if the longest may be as long as with `most` parts.
template <typename T>
constexpr T fewest_parts(T size, T most) {
  return ceil_div(size, ceil_div(size, most));
}

// Cuts `size` into equal parts of about `target`, so that the last is not mostly empty.
constexpr int even_part(int64_t size, int64_t target, int multiple) {
  const int64_t parts = ceil_div(size, std::max<int64_t>(target / multiple, 1) * multiple);
  return round_up<int64_t>(ceil_div(size, parts), multiple);
}

constexpr int64_t ceil_power_of_two(int64_t n) {
  int64_t power = 1;
  while (power < n) power *= 2;
  return power;
}

constexpr int64_t floor_power_of_two(int64_t n) { return ceil_power_of_two(n + 1) / 2; }

}  // namespace fastops
