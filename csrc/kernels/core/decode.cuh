// From elements whose dtype is chosen at run time, once per vector, to numbers. A kernel that reads
// this way is instantiated per width and not per dtype.
#pragma once

#include "kernels/core/vec.cuh"

namespace fastops {

template <typename M, typename From, int N>
FASTOPS_DEVICE Vec<M, N> decode(DType from, const Vec<From, N>& x) {
  const auto each = [&](auto f) { return transform<M>(f, x); };
  if constexpr (sizeof(From) == 1) {
    if (from == DType::kUInt8) {
      return Vec<M, N>::generate([&](int i) { return byte_of(x.words[i / 4], i % 4); });
    }
    if (from == DType::kInt8) return each([](From b) { return bit_cast<int8_t>(b); });
    if (from == DType::kBool) return each([](From b) { return b != 0; });
    if (from == DType::kFloat8E4M3) return each([](From b) { return e4m3_to_float(b); });
    return each([](From b) { return to_float(Half{static_cast<uint16_t>(b << 8)}); });
  } else if constexpr (sizeof(From) == 2) {
    if (from == DType::kBFloat16) return each([](From b) { return to_float(BFloat16{b}); });
    if (from == DType::kFloat16) return each([](From b) { return to_float(Half{b}); });
    return each([](From b) { return bit_cast<int16_t>(b); });
  } else if constexpr (sizeof(From) == 4) {
    if (from == DType::kFloat32) return each([](From b) { return bit_cast<float>(b); });
    return each([](From b) { return bit_cast<int32_t>(b); });
  } else {
    if (from == DType::kFloat64) return each([](From b) { return bit_cast<double>(b); });
    return each([](From b) { return bit_cast<int64_t>(b); });
  }
}

}  // namespace fastops
