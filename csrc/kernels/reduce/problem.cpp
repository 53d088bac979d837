#include "kernels/reduce/problem.h"

#include <algorithm>
#include <utility>

#include "kernels/core/launch.h"

namespace fastops::reduce {
namespace {

// PyTorch multiplies by outputs / elements, divided in the arithmetic type.
double mean_scale(DType dtype, int64_t outputs, int64_t elements) {
  if (math_dtype(dtype) == DType::kFloat64) return static_cast<double>(outputs) / elements;
  return static_cast<float>(outputs) / elements;
}

Reason lay_out(Layout& layout, const TensorView& out, const TensorView& x, uint64_t dims,
               const TensorView& mask) {
  const bool keepdim = out.rank == x.rank;
  for (int d = x.rank - 1, out_dim = out.rank; d >= 0; --d) {
    const bool is_reduced = dims >> d & 1;
    if (!is_reduced || keepdim) --out_dim;
    Dim dim{x.sizes[d], {}};
    dim.stride[kOut] = is_reduced ? 0 : out.strides[out_dim];
    dim.stride[kIn] = x.strides[d];
    dim.stride[kMask] = mask.broadcast_stride(x.rank - d);
    if (!layout.append(dim)) return kTooManyDimensions;
  }
  return nullptr;
}

void lay_out_without_terms(Layout& layout, int64_t outputs) {
  Dim kept{outputs, {}};
  kept.stride[kOut] = 1;
  layout.append(kept);
  layout.append({0, {}});
}

// Turns the reduced dimensions along which the input repeats into a factor of the scale.
void drop_repeated_terms(Problem& problem) {
  Layout& layout = problem.layout;
  const Dim& slowest = layout[layout.rank() - 1];
  if (slowest.stride[kIn] != 0 || problem.has_mask || layout.numel() == 0) return;
  for (int d = 0; d < layout.rank(); ++d) {
    if (layout[d].stride[kIn] == 0 && layout[d].stride[kOut] == 0) {
      problem.scale *= std::exchange(layout[d].size, 1);
    }
  }
  layout.simplify(kIn);
}

// After `unfold`, the input's fastest dimension is a window, and the next slides it by one element.
// Threads and vectors lie along the first dimension, so a short window does well to come second
// [1.13, as in tuning.h].
bool puts_slide_first(const Layout& layout, int width) {
  constexpr int kLongSlide = 32;  // For each byte of an element: wider ones gain less from vectors.
  if (layout.rank() < 2) return false;
  const Dim &window = layout[0], &slide = layout[1];
  const int64_t bytes = window.size * width;
  if (window.stride[kIn] != 1 || slide.stride[kIn] != 1 || bytes >= kLineBytes ||
      slide.size <= window.size) {
    return false;
  }
  // A single signal is better staged as short rows.
  if (window.stride[kOut] == 0) return slide.stride[kOut] == 0 || layout.rank() > 2;
  // A window that is kept is fastest in the output too, so its stores would be scattered.
  return slide.stride[kOut] == 0 ? slide.size >= kLongSlide * width
                                 : width == 2 && bytes <= kVectorBytes;
}

}  // namespace

Problem::Problem(const TensorView& out, const TensorView& x, uint64_t dims, Result result,
                 const TensorView& mask, const TensorView& counts)
    : in(x.data),
      out(out.data),
      in_dtype(x.dtype),
      out_dtype(out.dtype),
      has_mask(mask.is_present()),
      mask(static_cast<const uint8_t*>(mask.data)),
      counts(static_cast<int64_t*>(counts.data)) {
  const int64_t outputs = out.numel(), elements = x.numel();
  if (outputs == 0) return;
  if (result == Result::kMean && !has_mask) scale = mean_scale(in_dtype, outputs, elements);
  if (!mask.broadcasts_to(x)) {
    declined = kNoBroadcast;
  } else if (!x.is_aligned() || !out.is_aligned()) {
    declined = kMisaligned;
  } else if (elements == 0) {
    lay_out_without_terms(layout, outputs);
  } else {
    declined = lay_out(layout, out, x, dims, mask);
  }
  layout.simplify(kIn);
  if (result != Result::kOther) drop_repeated_terms(*this);
  if (puts_slide_first(layout, x.width)) std::swap(layout[0], layout[1]);
}

}  // namespace fastops::reduce
