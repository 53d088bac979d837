// Element types, as run-time tags and as the C++ types that kernels are instantiated for.
#pragma once

#include <cstdint>
#include <stdexcept>

namespace fastops {

enum class DType {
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

// The type that moves `kBytes` without looking at them.
template <int kBytes>
struct BitsOfWidth;
template <>
struct BitsOfWidth<1> {
  using type = uint8_t;
};
template <>
struct BitsOfWidth<2> {
  using type = uint16_t;
};
template <>
struct BitsOfWidth<4> {
  using type = uint32_t;
};
template <>
struct BitsOfWidth<8> {
  using type = uint64_t;
};
template <>
struct BitsOfWidth<16> {
  struct alignas(16) type {
    uint32_t words[4];
  };
};
template <int kBytes>
using Bits = typename BitsOfWidth<kBytes>::type;

constexpr bool is_float(DType dtype) { return dtype >= DType::kFloat16; }
constexpr bool is_integer(DType dtype) { return dtype >= DType::kUInt8 && dtype <= DType::kInt64; }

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

// The dispatchers call `f` with a value of the type, so `decltype` recovers it in a generic lambda.

template <typename F>
auto dispatch_float(DType dtype, F&& f) {
  switch (dtype) {
    case DType::kFloat16: return f(Half{});
    case DType::kBFloat16: return f(BFloat16{});
    case DType::kFloat32: return f(float{});
    case DType::kFloat64: return f(double{});
    default: throw std::logic_error("fastops: not a floating-point dtype");
  }
}

template <typename F>
auto dispatch_integer(DType dtype, F&& f) {
  switch (dtype) {
    case DType::kUInt8: return f(uint8_t{});
    case DType::kInt8: return f(int8_t{});
    case DType::kInt16: return f(int16_t{});
    case DType::kInt32: return f(int32_t{});
    case DType::kInt64: return f(int64_t{});
    default: throw std::logic_error("fastops: not an integer dtype");
  }
}

template <typename F>
auto dispatch_width(int bytes, F&& f) {
  switch (bytes) {
    case 1: return f(Bits<1>{});
    case 2: return f(Bits<2>{});
    case 4: return f(Bits<4>{});
    case 8: return f(Bits<8>{});
    case 16: return f(Bits<16>{});
    default: throw std::logic_error("fastops: no element is that wide");
  }
}

}  // namespace fastops
