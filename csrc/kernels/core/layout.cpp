#include "kernels/core/layout.h"

#include <algorithm>
#include <utility>

#include "kernels/core/launch.h"

namespace fastops {
namespace {

bool continues(const Dim& inner, const Dim& outer) {
  for (int k = 0; k < kMaxOperands; ++k) {
    if (outer.stride[k] != inner.stride[k] * inner.size) return false;
  }
  return true;
}

}  // namespace

bool Layout::append(const Dim& dim) {
  if (dim.size == 1) return true;
  if (rank_ > 0 && continues(dims_[rank_ - 1], dim)) {
    dims_[rank_ - 1].size *= dim.size;
    return true;
  }
  if (rank_ == kMaxRank) return false;
  dims_[rank_++] = dim;
  return true;
}

void Layout::simplify(int operand) {
  // Stride 0 wraps around to the largest key.
  const auto sort_key = [&](const Dim& dim) {
    return static_cast<uint64_t>(dim.stride[operand]) - 1;
  };
  // An insertion sort is stable without allocating, as std::stable_sort would.
  for (int i = 1; i < rank_; ++i) {
    for (int j = i; j > 0 && sort_key(dims_[j]) < sort_key(dims_[j - 1]); --j) {
      std::swap(dims_[j], dims_[j - 1]);
    }
  }
  const int unmerged = std::exchange(rank_, 0);
  for (int d = 0; d < unmerged; ++d) append(dims_[d]);
  if (rank_ == 0) dims_[rank_++] = {1, {}};
}

int64_t Layout::numel() const {
  int64_t product = 1;
  for (const Dim& dim : *this) product *= dim.size;
  return product;
}

int64_t Layout::extent(int operand) const {
  int64_t last = 0;
  for (const Dim& dim : *this) {
    if (dim.size == 0) return 0;
    last += (dim.size - 1) * dim.stride[operand];
  }
  return last + 1;
}

int Layout::fastest_dim(int operand) const {
  int fastest = 0;
  for (int d = 1; d < rank_; ++d) {
    const int64_t stride = dims_[d].stride[operand];
    if (stride != 0 && stride < dims_[fastest].stride[operand]) fastest = d;
  }
  return fastest;
}

bool Layout::keeps_alignment(int operand, unsigned run_dims, int elements) const {
  for (int d = 0; d < rank_; ++d) {
    if (!(run_dims >> d & 1) && dims_[d].stride[operand] & (elements - 1)) return false;
  }
  return true;
}

Layout Layout::leading(int64_t count) const {
  Layout box;
  for (int d = 0; d < rank_ && count > 1; ++d) {
    Dim dim = dims_[d];
    dim.size = std::min(dim.size, count);
    count = ceil_div(count, dim.size);
    box.append(dim);
  }
  return box;
}

Layout Layout::select(unsigned selection) const {
  Layout selected;
  for (int d = 0; d < rank_; ++d) {
    if (selection >> d & 1) selected.append(dims_[d]);
  }
  return selected;
}

int64_t units_touched(const Layout& layout, int operand, int width, int elements, int bytes) {
  Layout covered = layout.leading(elements);
  covered.simplify(operand);
  int64_t runs = 1, run_bytes = width;
  for (const Dim& dim : covered) {
    const int64_t stride = dim.stride[operand] * width;
    if (stride < std::max<int64_t>(run_bytes + 1, bytes)) {
      run_bytes += (dim.size - 1) * stride;
    } else {
      runs *= dim.size;
    }
  }
  return runs * ceil_div<int64_t>(run_bytes, bytes) * elements / covered.numel();
}

}  // namespace fastops
