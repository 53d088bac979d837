// From a linear index to the operands' offsets, without a hardware division.
#pragma once

#include "kernels/common/layout.h"
#include "kernels/common/platform.cuh"

namespace fastops {

struct DivMod {
  uint32_t quotient;
  uint32_t remainder;
};

// Division by multiplication (Granlund and Montgomery), exact for operands below 2^31.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t divisor) : value_(divisor > 0 ? divisor : 1), shift_(0) {
    while ((uint64_t{1} << shift_) < value_) ++shift_;
    multiplier_ = (((uint64_t{1} << shift_) - value_) << 32) / value_ + 1;
  }

  FASTOPS_DEVICE uint32_t value() const { return value_; }

  FASTOPS_DEVICE DivMod divmod(uint32_t n) const {
    const uint32_t quotient = (multiply_high(n, multiplier_) + n) >> shift_;
    return {quotient, n - quotient * value_};
  }

  // For an index that may pass 2^31 while its quotient does not.
  FASTOPS_DEVICE DivMod divmod_wide(int64_t n) const {
    if (n <= INT32_MAX) return divmod(n);
    // The estimate is off by one at most, and far cheaper than a 64-bit division.
    uint32_t quotient = to_int32(static_cast<double>(n) * reciprocal());
    int64_t remainder = n - int64_t{quotient} * value_;
    if (remainder < 0) --quotient, remainder += value_;
    if (remainder >= value_) ++quotient, remainder -= value_;
    return {quotient, static_cast<uint32_t>(remainder)};
  }

 private:
  FASTOPS_DEVICE double reciprocal() const {
    const double scale = static_cast<double>(uint64_t{1} << (32 - shift_)) * 0x1p-64;
    return (0x1p32 + multiplier_) * scale;
  }

  uint32_t value_;
  uint32_t multiplier_;
  uint32_t shift_;
};

template <int kOperands>
struct Offsets {
  int64_t of[kOperands] = {};
};

template <int kOperands, int kCapacity = kMaxRank>
class Indexer {
 public:
  Indexer() = default;
  explicit Indexer(const Layout& layout, int first_operand = 0) : divisions_(0) {
    for (int64_t& stride : slowest_) stride = 0;
    for (int d = 0; d < layout.rank(); ++d) {
      const bool is_slowest = d == layout.rank() - 1;
      int64_t* strides = is_slowest ? slowest_ : dims_[d].stride;
      std::copy_n(layout[d].stride + first_operand, kOperands, strides);
      if (!is_slowest) dims_[divisions_++].size = Divisor(layout[d].size);
    }
  }

  FASTOPS_DEVICE Offsets<kOperands> operator()(uint32_t index,
                                               Offsets<kOperands> offsets = {}) const {
#pragma unroll 1
    for (int d = 0; d < divisions_; ++d) {
      const DivMod split = dims_[d].size.divmod(index);
      index = split.quotient;
#pragma unroll
      for (int k = 0; k < kOperands; ++k) offsets.of[k] += split.remainder * dims_[d].stride[k];
    }
#pragma unroll
    for (int k = 0; k < kOperands; ++k) offsets.of[k] += index * slowest_[k];
    return offsets;
  }

 private:
  // What every call reads comes first: each line of parameters is a cache miss in a short kernel.
  int64_t slowest_[kOperands];
  int divisions_;
  struct {
    Divisor size;
    int64_t stride[kOperands];
  } dims_[kCapacity - 1];
};

}  // namespace fastops
