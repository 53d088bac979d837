// The reductions that a caller can name at run time.
#pragma once

#include <cstdint>
#include <limits>

namespace fastops {

enum class ReduceOp : uint8_t { kNone, kSum, kMaximum, kMinimum };

template <typename T>
constexpr T identity_of(ReduceOp op) {
  using Limits = std::numeric_limits<T>;
  if (op == ReduceOp::kSum) return 0;
  if (op == ReduceOp::kMinimum) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return Limits::has_infinity ? -Limits::infinity() : Limits::min();
}

}  // namespace fastops
