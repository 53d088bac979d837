#include "kernels/core/overlap.h"

#include <algorithm>
#include <span>

#include "kernels/core/layout.h"

namespace fastops {
namespace {

// The bytes from a tensor's first element to the end of its last, where the dimensions that step
// by a multiple of `period` bytes do not count. With a period of 0, all do.
int64_t reach_of(const TensorView& tensor, int64_t period) {
  int64_t reach = tensor.width;
  for (int d = 0; d < tensor.rank; ++d) {
    const int64_t step = tensor.strides[d] * tensor.width;
    if (period == 0 || step % period != 0) reach += (tensor.sizes[d] - 1) * step;
  }
  return reach;
}

}  // namespace

bool may_overlap_itself(const TensorView& tensor) {
  if (tensor.numel() == 0) return false;
  Layout layout;
  for (int d = tensor.rank - 1; d >= 0; --d) {
    if (!layout.append({tensor.sizes[d], {tensor.strides[d]}})) return true;
  }
  layout.simplify();
  int64_t covered = 1;
  for (const Dim& dim : layout) {
    if (dim.size > 1 && dim.stride[0] < covered) return true;
    covered += (dim.size - 1) * dim.stride[0];
  }
  return false;
}

bool may_overlap(const TensorView& a, const TensorView& b) {
  const auto distance = reinterpret_cast<intptr_t>(b.data) - reinterpret_cast<intptr_t>(a.data);
  if (distance >= reach_of(a, 0) || -distance >= reach_of(b, 0)) return false;
  if (a.numel() == 0 || b.numel() == 0) return false;
  // Chunks of one tensor interleave in memory: each keeps to its own part of every row.
  return std::ranges::none_of(std::span(a.strides, a.rank), [&](int64_t stride) {
    const int64_t period = stride * a.width;
    if (period == 0) return false;
    const int64_t phase = (distance % period + period) % period;
    return reach_of(a, period) <= phase && phase + reach_of(b, period) <= period;
  });
}

}  // namespace fastops
