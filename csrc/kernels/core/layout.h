// The sizes and strides of a call's operands, sorted and merged into as few dimensions as possible.
#pragma once

#include <cstdint>

namespace fastops {

constexpr int kMaxRank = 12;  // After merging. Each dimension adds to every launch's parameters.
constexpr int kMaxOperands = 5;

struct Dim {
  int64_t size;
  int64_t stride[kMaxOperands];  // In elements; zero for the operands that a call does not have.
};

// Dimensions run from the fastest to the slowest.
class Layout {
 public:
  // Adds a dimension, merging it with the previous one if possible. False if there is no room.
  bool append(const Dim& dim);

  // Orders by one operand's strides, with stride 0 last, and merges again. Leaves one dimension or
  // more.
  void simplify(int operand = 0);

  int rank() const { return rank_; }
  const Dim& operator[](int d) const { return dims_[d]; }
  Dim& operator[](int d) { return dims_[d]; }
  const Dim* begin() const { return dims_; }
  const Dim* end() const { return dims_ + rank_; }

  int64_t numel() const;

  // Elements from an operand's first to its last, both included.
  int64_t extent(int operand) const;

  // The dimension along which the operand moves least, not counting broadcasts. It is 0 if the
  // operand is constant along that one.
  int fastest_dim(int operand) const;

  // Whether the operand's stride is a multiple of `elements`, a power of two, along every dimension
  // outside the bit set `run_dims`.
  bool keeps_alignment(int operand, unsigned run_dims, int elements) const;

  // The fastest dimensions, cut down to about `count` elements and no fewer, if there are so many.
  Layout leading(int64_t count) const;

  // The dimensions whose bit in `selection` is set.
  Layout select(unsigned selection) const;

 private:
  int rank_ = 0;
  Dim dims_[kMaxRank];
};

// About how many units of memory of `bytes` each hold a layout's first `elements` of an operand.
int64_t units_touched(const Layout& layout, int operand, int width, int elements, int bytes);

}  // namespace fastops
