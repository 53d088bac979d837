// The C++ types that kernels are instantiated for, and how a run-time dtype picks one.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/core/call.h"

namespace fastops {

// Storage only: arithmetic happens in float.
struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

// Two 16-bit elements in one register, the first in the low half.
template <typename T>
struct Pair {
  uint32_t bits;
};

struct alignas(16) Bits128 {
  uint32_t words[4];
};

// The type that moves `kBytes`, a power of two, without looking at them.
template <int kBytes>
using Bits = std::conditional_t<
    (kBytes < 4), std::conditional_t<kBytes == 1, uint8_t, uint16_t>,
    std::conditional_t<kBytes == 4, uint32_t, std::conditional_t<kBytes == 8, uint64_t, Bits128>>>;

template <typename... T>
constexpr DType kMathDType = math_dtype_for_width(std::max({int{sizeof(T)}...}));

// The type of arithmetic on elements of these types.
template <typename... T>
using Math = std::conditional_t<kMathDType<T...> == DType::kFloat64, double, float>;

// The dispatchers call `f` with a value of the type, so `decltype` recovers it in a generic lambda.

template <typename F>
Status dispatch_float(DType dtype, F&& f) {
  switch (dtype) {
    case DType::kFloat16: return f(Half{});
    case DType::kBFloat16: return f(BFloat16{});
    case DType::kFloat32: return f(float{});
    case DType::kFloat64: return f(double{});
    default: return kUnsupportedDType;
  }
}

template <typename F>
Status dispatch_integer(DType dtype, F&& f) {
  switch (dtype) {
    case DType::kUInt8: return f(uint8_t{});
    case DType::kInt8: return f(int8_t{});
    case DType::kInt16: return f(int16_t{});
    case DType::kInt32: return f(int32_t{});
    case DType::kInt64: return f(int64_t{});
    default: return kUnsupportedDType;
  }
}

template <int kWidest = 16, typename F>
Status dispatch_width(int bytes, F&& f) {
  if (bytes == kWidest) return f(Bits<kWidest>{});
  if constexpr (kWidest > 1) return dispatch_width<kWidest / 2>(bytes, f);
  return kUnsupportedDType;
}

// For a kernel that serves every dtype of one width, and converts at run time.
template <typename F>
Status dispatch_dtype_width(DType dtype, F&& f) {
  return dispatch_width<8>(dtype == DType::kOpaque ? 0 : width_of(dtype), f);
}

}  // namespace fastops
