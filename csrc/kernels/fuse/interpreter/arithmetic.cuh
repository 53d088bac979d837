// The evaluator's ops that take more than one expression.
#pragma once

#include "kernels/core/monoids.cuh"
#include "kernels/fuse/isa/opcodes.h"

namespace fastops::fuse {

constexpr float kLog2E = 1.4426950408889634f;

// 4 to the power of x. Unlike approximate_exp2(2 * x), it has subnormal results.
FASTOPS_DEVICE float approximate_exp4(float x) {
  const float root = approximate_exp2(x);
  return root * root;
}

// Of x * scale.
FASTOPS_DEVICE float approximate_sigmoid(float x, float scale) {
  return approximate_reciprocal(1 + approximate_exp2(x * (scale * -kLog2E)));
}

FASTOPS_DEVICE float approximate_silu_slope(float x) {
  const float gate = approximate_sigmoid(x, 1);
  return gate * fmaf(1 - gate, x, 1);
}

// Ends a chain of `if constexpr`, so that an opcode that it lacks does not compile.
template <Opcode>
constexpr bool kIsImplemented = false;

template <typename M>
FASTOPS_DEVICE M multiply_add(M a, M b, M c) {
  if constexpr (std::is_integral_v<M>) {
    return static_cast<uint64_t>(a) * b + c;  // Unsigned, so that it may wrap.
  } else {
    return fma(a, b, c);
  }
}

template <typename M>
struct QuotientAndRemainder {
  M quotient, remainder;
};

// Python's divmod. Out-of-bounds elements hold garbage, so no operands may trap.
template <typename M>
FASTOPS_DEVICE QuotientAndRemainder<M> floor_divide(M x, M y) {
  if (y == 0 || y == -1) return {multiply_add<M>(x, y, 0), 0};
  const M quotient = x / y, remainder = x - quotient * y;
  const bool was_rounded_up = remainder != 0 && (remainder < 0) != (y < 0);
  return {quotient - was_rounded_up, was_rounded_up ? remainder + y : remainder};
}

template <typename M>
FASTOPS_DEVICE M shift_left(M x, std::make_unsigned_t<M> count) {
  return count < 8 * sizeof(M) ? static_cast<decltype(count)>(x) << count : 0;
}

template <typename M>
FASTOPS_DEVICE M shift_right(M x, std::make_unsigned_t<M> count) {
  return x >> at_most<decltype(count)>(count, 8 * sizeof(M) - 1);
}

// The functions that are too long or too rare to repeat for each of a thread's elements.
template <Opcode kOpcode, typename... M>
FASTOPS_OUT_OF_LINE std::common_type_t<M...> out_of_line(M... operands) {
  using enum Opcode;
  // clang-format off
  if constexpr (kOpcode == kLog2) return log2(operands...);
  else if constexpr (kOpcode == kLog10) return log10(operands...);
  else if constexpr (kOpcode == kExp2) return exp2(operands...);
  else if constexpr (kOpcode == kSin) return sin(operands...);
  else if constexpr (kOpcode == kCos) return cos(operands...);
  else if constexpr (kOpcode == kTan) return tan(operands...);
  else if constexpr (kOpcode == kAsin) return asin(operands...);
  else if constexpr (kOpcode == kAcos) return acos(operands...);
  else if constexpr (kOpcode == kAtan) return atan(operands...);
  else if constexpr (kOpcode == kAtan2) return atan2(operands...);
  else if constexpr (kOpcode == kPower) return pow(operands...);
  else if constexpr (kOpcode == kFmod) return fmod(operands...);
  else if constexpr (kOpcode == kFloorDivide) return floor_divide(operands...).quotient;
  else if constexpr (kOpcode == kRemainder) return floor_divide(operands...).remainder;
  else static_assert(kIsImplemented<kOpcode>);
  // clang-format on
}

// nvcc's float division branches to a slow path for extreme operands, so a thread's divisions
// cannot overlap. Here one check covers all of them. If it passes, they take the fast path's own
// sequence, which rounds correctly.
class DivisionCheck {
 public:
  FASTOPS_DEVICE void add_dividend(float x) {
    squares_ = fmaf(x, x, squares_);
    least_dividend_ = at_most(least_dividend_, rank_of(x));
  }

  FASTOPS_DEVICE void add_divisor(float x) {
    squares_ = fmaf(x, x, squares_);
    least_divisor_ = fminf(least_divisor_, fabsf(x));
  }

  FASTOPS_DEVICE bool passes() const {
    return squares_ <= kLimit * kLimit && least_divisor_ >= 1 / kLimit &&
           least_dividend_ >= rank_of(1 / kLimit);
  }

 private:
  static constexpr float kLimit = 0x1p60f;

  // Orders floats by magnitude, except that zero wraps around to be the largest.
  static FASTOPS_DEVICE uint32_t rank_of(float x) { return bit_cast<uint32_t>(x) * 2 - 1; }

  float squares_ = 0;  // Bounds the largest operand, at half the cost of a maximum.
  float least_divisor_ = 1;
  uint32_t least_dividend_ = ~0u;
};

FASTOPS_DEVICE float moderate_inverse(float divisor) {
  const float rough = approximate_reciprocal(divisor);
  return fmaf(rough, fmaf(-divisor, rough, 1), rough);
}

// For a dividend of zero the correction is -0, so the quotient keeps its sign.
FASTOPS_DEVICE float quotient_by_positive(float dividend, float divisor, float inverse) {
  const float guess = dividend * inverse;
  return fmaf(-inverse, fmaf(divisor, guess, -dividend), guess);
}

FASTOPS_DEVICE float moderate_quotient(float dividend, float divisor, float inverse) {
  return copysignf(quotient_by_positive(dividend, divisor, inverse), dividend * inverse);
}

inline FASTOPS_OUT_OF_LINE float any_quotient(float dividend, float divisor) {
  return dividend / divisor;
}

}  // namespace fastops::fuse
