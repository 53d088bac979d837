#include "fuse/overlap.h"

#include <algorithm>

namespace fastops::fused {
namespace {

// The bytes from a tensor's first element to the end of its last, where the dimensions that step
// by a multiple of `period` bytes do not count. With a period of 0, all do.
int64_t reach_of(const at::Tensor& tensor, int64_t period) {
  const int64_t width = tensor.itemsize();
  int64_t reach = width;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    const int64_t step = tensor.stride(dim) * width;
    if (period == 0 || step % period != 0) reach += (tensor.size(dim) - 1) * step;
  }
  return reach;
}

}  // namespace

bool may_overlap_itself(const at::Tensor& tensor) {
  if (tensor.numel() == 0 || tensor.is_non_overlapping_and_dense()) return false;
  c10::SmallVector<std::pair<int64_t, int64_t>, 6> dims;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) > 1) dims.emplace_back(tensor.stride(dim), tensor.size(dim));
  }
  std::ranges::sort(dims);
  int64_t covered = 1;
  for (const auto& [stride, size] : dims) {
    if (stride < covered) return true;
    covered += (size - 1) * stride;
  }
  return false;
}

bool may_overlap(const at::Tensor& a, const at::Tensor& b) {
  if (a.numel() == 0 || b.numel() == 0) return false;
  const auto start = [](const at::Tensor& x) {
    return reinterpret_cast<intptr_t>(x.const_data_ptr());
  };
  const int64_t distance = start(b) - start(a);
  if (distance >= reach_of(a, 0) || -distance >= reach_of(b, 0)) return false;
  // Chunks of one tensor take turns in memory: each keeps to its own part of every row.
  return std::ranges::none_of(a.strides(), [&](int64_t stride) {
    const int64_t period = stride * a.itemsize();
    if (period == 0) return false;
    const int64_t phase = (distance % period + period) % period;
    return reach_of(a, period) <= phase && phase + reach_of(b, period) <= period;
  });
}

}  // namespace fastops::fused
