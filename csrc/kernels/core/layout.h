// The sizes and strides of a call's operands, sorted and merged into as few dimensions as possible.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "kernels/core/dim.h"
#include "kernels/core/launch.h"
#include "kernels/core/piece_size.h"

namespace fastops {

// Where to divide a call into two pieces: after `at` steps along a dimension.
struct Cut {
  int dim;
  int64_t at;
};

// Dimensions run from the fastest to the slowest.
template <int kOperands, int kCapacity>
class BasicLayout {
 public:
  using Dim = BasicDim<kOperands>;

  void push_back(const Dim& dim) { dims_[rank_++] = dim; }

  // Like push_back, but merges with the previous dimension if possible. False if there is no room.
  bool append(const Dim& dim) {
    if (dim.size == 1) return true;
    bool continues = rank_ > 0;
    for (int k = 0; k < kOperands && continues; ++k) {
      continues = dim.stride[k] == dims_[rank_ - 1].stride[k] * dims_[rank_ - 1].size;
    }
    if (continues) {
      dims_[rank_ - 1].size *= dim.size;
      return true;
    }
    if (rank_ == kCapacity) return false;
    push_back(dim);
    return true;
  }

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
  void simplify(int operand = 0) {
    // Stride 0 wraps around to the largest key.
    sort_by([&](const Dim& dim) { return static_cast<uint64_t>(dim.stride[operand]) - 1; });
    if (rank_ == 0) push_back({1, {}});
  }

  int rank() const { return rank_; }
  const Dim& operator[](int d) const { return dims_[d]; }
  Dim& operator[](int d) { return dims_[d]; }
  const Dim* begin() const { return dims_; }
  const Dim* end() const { return dims_ + rank_; }

  int64_t numel() const { return numel(0, rank_); }
  int64_t numel(int first_dim, int end_dim) const {
    int64_t product = 1;
    for (int d = first_dim; d < end_dim; ++d) product *= dims_[d].size;
    return product;
  }

  // Elements from an operand's first to its last, both included.
  int64_t extent(int operand) const {
    int64_t last = 0;
    for (const Dim& dim : *this) {
      if (dim.size == 0) return 0;
      last += (dim.size - 1) * dim.stride[operand];
    }
    return last + 1;
  }

  // The dimension along which the operand moves least, not counting broadcasts. It is 0 if the
  // operand is constant along that one.
  int fastest_dim(int operand) const {
    int fastest = 0;
    for (int d = 1; d < rank_; ++d) {
      const int64_t stride = dims_[d].stride[operand];
      if (stride != 0 && stride < dims_[fastest].stride[operand]) fastest = d;
    }
    return fastest;
  }

  // Whether the operand's stride is a multiple of `elements`, a power of two, along every dimension
  // outside the bit set `run_dims`.
  bool keeps_alignment(int operand, unsigned run_dims, int elements) const {
    for (int d = 0; d < rank_; ++d) {
      if (!(run_dims >> d & 1) && dims_[d].stride[operand] & (elements - 1)) return false;
    }
    return true;
  }

  // The fastest dimensions, cut down to about `count` elements and no fewer, if there are so many.
  BasicLayout leading(int64_t count) const {
    BasicLayout box;
    for (int d = 0; d < rank_ && count > 1; ++d) {
      Dim dim = dims_[d];
      dim.size = std::min(dim.size, count);
      count = ceil_div(count, dim.size);
      box.append(dim);
    }
    return box;
  }

  // The dimensions whose bit in `selection` is set.
  BasicLayout select(unsigned selection) const {
    BasicLayout selected;
    for (int d = 0; d < rank_; ++d) {
      if (selection >> d & 1) selected.append(dims_[d]);
    }
    return selected;
  }

  // At a power of two, which keeps both pieces aligned alike.
  Cut cut_along(int dim) const { return {dim, floor_power_of_two(dims_[dim].size - 1)}; }

  // If the operand's offsets need more than 32 bits, a cut of the dimension that takes it furthest.
  // Those before `first_dim` must stay whole.
  std::optional<Cut> cut_for_offsets(int operand, int first_dim = 0) const {
    if (extent(operand) <= kMaxExtent) return std::nullopt;
    const auto reach = [&](const Dim& dim) { return (dim.size - 1) * dim.stride[operand]; };
    const Dim* furthest = std::ranges::max_element(begin() + first_dim, end(), {}, reach);
    if (furthest == end() || reach(*furthest) == 0) return std::nullopt;
    return cut_along(furthest - begin());
  }

 private:
  int rank_ = 0;
  Dim dims_[kCapacity];
};

using Layout = BasicLayout<kMaxOperands, kMaxRank>;
using Dim = Layout::Dim;

namespace fuse {
using Axes = BasicLayout<kMaxTensors, kMaxAxes>;
}  // namespace fuse

// About how many units of memory of `bytes` each hold a layout's first `elements` of an operand.
int64_t units_touched(const Layout& layout, int operand, int width, int elements, int bytes);

}  // namespace fastops
