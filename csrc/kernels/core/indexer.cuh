// From a linear index to the operands' offsets, without a hardware division.
#pragma once

#include <bit>

#include "kernels/core/dim.h"
#include "kernels/core/launch.h"
#include "kernels/core/platform.cuh"

namespace fastops {

struct DivMod {
  int quotient;
  int remainder;
};

// Division by multiplication (Granlund and Montgomery), exact for operands from 0 to 2^31 - 1.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t divisor) : value_(divisor > 0 ? divisor : 1), shift_(0) {
    while ((int64_t{1} << shift_) < value_) ++shift_;
    multiplier_ = (((uint64_t{1} << shift_) - value_) << 32) / value_ + 1;
  }

  constexpr int value() const { return value_; }

  FASTOPS_DEVICE DivMod divmod(int n) const {
    const int quotient = (multiply_high(n, multiplier_) + n) >> shift_;
    return {quotient, n - quotient * value_};
  }

 private:
  int value_;
  uint32_t multiplier_;
  uint32_t shift_;
};

template <typename Offset, int kOperands>
struct Offsets {
  Offset of[kOperands] = {};
};

// For indices below 2^31. Element n of an operand lies at
//
//   n * stride + the sum of (n / span) * jump, over every dimension but the fastest.
//
// `span` counts the elements of all faster dimensions, and `jump` is how far a step along this one
// goes past their end. Unlike in a chain of divmods, no term waits for another. Each takes a
// multiplication and a shift, and one multiply-add for each operand.
template <typename Offset, int kOperands, int kCapacity = kMaxRank>
class Indexer {
 public:
  using Result = Offsets<Offset, kOperands>;

  Indexer() = default;
  template <typename Layout>
  explicit Indexer(const Layout& layout, int first_operand = 0) : head_{}, terms_{} {
    if (layout.rank() == 0) return;
    for (int k = 0; k < kOperands; ++k) head_.strides[k] = layout[0].stride[first_operand + k];
    head_.shifts = static_cast<Shifts>(layout.rank() - 1) << kCountBit;
    uint64_t span = 1;
    for (int d = 0; d < layout.rank() - 1; ++d) {
      span *= layout[d].size;  // At least 2, since a Layout drops a size of 1.
      const int shift = std::bit_width(span - 1) - 1;
      head_.shifts |= static_cast<Shifts>(shift) << kShiftBits * d;
      terms_[d].multiplier = ceil_div(uint64_t{1} << (32 + shift), span);
      for (int k = first_operand; k < first_operand + kOperands; ++k) {
        terms_[d].jumps[k - first_operand] =
            layout[d + 1].stride[k] - layout[d].size * layout[d].stride[k];
      }
    }
  }

  constexpr int rank() const { return (head_.shifts >> kCountBit) + 1; }
  constexpr bool is_linear() const { return head_.shifts == 0; }
  constexpr Offset linear_stride() const { return head_.strides[0]; }

  FASTOPS_DEVICE Result operator()(int index, Result start = {}) const {
    Result offsets[] = {start};
    add_offsets({index}, offsets);
    return offsets[0];
  }

  // Several at once share the branches and the loads of constants. With kBranchless, the first two
  // terms are added even if they are absent, and so 0. kRank is the layout's, if that is known.
  template <bool kBranchless = false, int kRank = 0, int kCount>
  FASTOPS_DEVICE void add_offsets(const int (&indices)[kCount], Result (&offsets)[kCount]) const {
    const Head head = head_;
#pragma unroll
    for (int i = 0; i < kCount; ++i) add(offsets[i], indices[i], head.strides);
    const auto add_term = [&](int d) {
      const Term term = terms_[d];
      const int shift = head.shifts >> kShiftBits * d & 31;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        add(offsets[i], multiply_high(indices[i], term.multiplier) >> shift, term.jumps);
      }
    };
    // At fixed positions, the constants are operands of the arithmetic, at a third of a loop's
    // cost.
    const unsigned terms = kRank ? kRank - 1 : head.shifts >> kCountBit;
    if (!kBranchless && terms == 0) return;
    add_term(0);
    if (kCapacity <= 2 || (!kBranchless && terms == 1)) return;
    add_term(1);
#pragma unroll 1
    for (unsigned d = 2; kCapacity > 3 && d < terms; ++d) add_term(d);
  }

 private:
  using Unsigned = std::make_unsigned_t<Offset>;  // The terms may wrap, though their sum does not.
  static constexpr int kShiftBits = 5, kCountBit = kShiftBits * (kCapacity - 1);
  using Shifts = std::conditional_t<(kCapacity <= 6), uint32_t, uint64_t>;

  static FASTOPS_DEVICE void add(Result& offsets, uint32_t count, const Unsigned* steps) {
#pragma unroll
    for (int k = 0; k < kOperands; ++k) offsets.of[k] += count * steps[k];
  }

  // What every call reads comes first: each line of parameters is a cache miss in a short kernel.
  // With one operand, each struct is a single load.
  struct alignas(8) Head {
    Unsigned strides[kOperands];
    Shifts shifts;  // Each term's, and then the number of terms.
  } head_;
  struct alignas(8) Term {
    uint32_t multiplier;
    Unsigned jumps[kOperands];
  } terms_[kCapacity - 1];
};

}  // namespace fastops
