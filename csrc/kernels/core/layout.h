// The sizes and strides of a call's operands, sorted and merged into as few dimensions as possible.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

namespace fastops {

template <int kOperands>
struct BasicDim {
  int64_t size;
  int64_t stride[kOperands];  // In elements; zero for the operands that a call does not have.
};

// Where to divide a call into two pieces: after `at` steps along a dimension.
struct Cut {
  int dim;
  int64_t at;
};

// Dimensions run from the fastest to the slowest. layout.cpp instantiates the two sizes below.
template <int kOperands, int kCapacity>
class BasicLayout {
 public:
  using Dim = BasicDim<kOperands>;

  void push_back(const Dim& dim) { dims_[rank_++] = dim; }

  // Like push_back, but merges with the previous dimension if possible. False if there is no room.
  bool append(const Dim& dim);

  // A stable sort by `key(dim)`, after which neighbours merge again.
  template <typename Key>
  void sort_by(Key key) {
    // By insertion, since std::stable_sort would allocate.
    for (int i = 1; i < rank_; ++i) {
      for (int j = i; j > 0 && key(dims_[j]) < key(dims_[j - 1]); --j) {
        std::swap(dims_[j], dims_[j - 1]);
      }
    }
    const int unmerged = std::exchange(rank_, 0);
    for (int d = 0; d < unmerged; ++d) append(dims_[d]);
  }

  // Sorts by one operand's strides, with stride 0 last. Leaves one dimension or more.
  void simplify(int operand = 0);

  int rank() const { return rank_; }
  const Dim& operator[](int d) const { return dims_[d]; }
  Dim& operator[](int d) { return dims_[d]; }
  const Dim* begin() const { return dims_; }
  const Dim* end() const { return dims_ + rank_; }

  int64_t numel() const { return numel(0, rank_); }
  int64_t numel(int first_dim, int end_dim) const;

  // Elements from an operand's first to its last, both included.
  int64_t extent(int operand) const;

  // The dimension along which the operand moves least, not counting broadcasts. It is 0 if the
  // operand is constant along that one.
  int fastest_dim(int operand) const;

  // Whether the operand's stride is a multiple of `elements`, a power of two, along every dimension
  // outside the bit set `run_dims`.
  bool keeps_alignment(int operand, unsigned run_dims, int elements) const;

  // The fastest dimensions, cut down to about `count` elements and no fewer, if there are so many.
  BasicLayout leading(int64_t count) const;

  // The dimensions whose bit in `selection` is set.
  BasicLayout select(unsigned selection) const;

  // At a power of two, which keeps both pieces aligned alike.
  Cut cut_along(int dim) const;

  // If the operand's offsets need more than 32 bits, a cut of the dimension that takes it furthest.
  // Those before `first_dim` must stay whole.
  std::optional<Cut> cut_for_offsets(int operand, int first_dim = 0) const;

 private:
  int rank_ = 0;
  Dim dims_[kCapacity];
};

// For the engines. The rank is that after merging: each dimension adds to a launch's parameters.
constexpr int kMaxOperands = 5, kMaxRank = 12;
using Layout = BasicLayout<kMaxOperands, kMaxRank>;
using Dim = Layout::Dim;

// For all the operands of one launch of the evaluator.
namespace fuse {
constexpr int kMaxTensors = 16, kMaxAxes = 16;
using Axes = BasicLayout<kMaxTensors, kMaxAxes>;
using Axis = Axes::Dim;
}  // namespace fuse

// About how many units of memory of `bytes` each hold a layout's first `elements` of an operand.
int64_t units_touched(const Layout& layout, int operand, int width, int elements, int bytes);

}  // namespace fastops
