// The evaluator's ops that take more than one expression.
#pragma once

#include "kernels/core/monoids.cuh"

namespace fastops::fuse {

constexpr float kLog2E = 1.4426950408889634f;

// 4 to the power of x. Unlike approximate_exp2(2 * x), it has subnormal results.
FASTOPS_DEVICE float approximate_exp4(float x) {
  const float root = approximate_exp2(x);
  return root * root;
}

// These are too long to repeat for every element.
template <typename M>
FASTOPS_OUT_OF_LINE M sine(M x) {
  return sin(x);
}
template <typename M>
FASTOPS_OUT_OF_LINE M cosine(M x) {
  return cos(x);
}
template <typename M>
FASTOPS_OUT_OF_LINE M power(M x, M y) {
  return pow(x, y);
}

template <typename M>
FASTOPS_DEVICE M multiply_add(M a, M b, M c) {
  if constexpr (std::is_integral_v<M>) {
    return static_cast<uint64_t>(a) * b + c;  // Unsigned, so that it may wrap.
  } else {
    return fma(a, b, c);
  }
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
