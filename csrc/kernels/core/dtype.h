// Element types, as run-time tags. elements.h has the C++ types that kernels are instantiated for.
#pragma once

#include <algorithm>

namespace fastops {

enum class DType {
  kOpaque,  // Any other type, which can only be copied.
  kBool,
  kUInt8,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat8E4M3,
  kFloat8E5M2,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

constexpr bool is_float(DType dtype) { return dtype >= DType::kFloat16; }
constexpr bool is_integer(DType dtype) { return dtype >= DType::kUInt8 && dtype <= DType::kInt64; }

// In bytes, for all but kOpaque.
constexpr int width_of(DType dtype) {
  switch (dtype) {
    case DType::kInt16:
    case DType::kFloat16:
    case DType::kBFloat16: return 2;
    case DType::kInt32:
    case DType::kFloat32: return 4;
    case DType::kInt64:
    case DType::kFloat64: return 8;
    default: return 1;
  }
}

// Arithmetic is in float64 if any element that takes part has 8 bytes, and else in float32.
constexpr DType math_dtype_for_width(int widest) {
  return widest == 8 ? DType::kFloat64 : DType::kFloat32;
}

template <typename... DTypes>
constexpr DType math_dtype(DTypes... dtypes) {
  return math_dtype_for_width(std::max({width_of(dtypes)...}));
}

}  // namespace fastops
