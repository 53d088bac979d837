#include "kernels/map/problem.h"

#include <algorithm>

namespace fastops::map {

void Problem::attach_mask(uint8_t* bits, bool is_written) {
  int64_t position = 1;
  for (int d = 0; d < layout.rank(); ++d) {
    layout[d].stride[operands] = position;
    position *= layout[d].size;
  }
  mask = {bits, 0, is_written ? mask_bytes(position) : 0};
}

void Problem::widen_elements() {
  if (layout.rank() == 1 || layout[0].stride[0] != 1 || layout[0].stride[1] != 1) return;
  int factor = kVectorBytes / width[0];
  while (layout[0].size % factor != 0 || !runs_aligned(0, 1, factor) ||
         !runs_aligned(1, 1, factor)) {
    factor /= 2;
  }
  layout[0].size /= factor;
  for (int k = 0; k < 2; ++k) {
    width[k] *= factor;
    for (int d = 1; d < layout.rank(); ++d) layout[d].stride[k] /= factor;
  }
  layout.simplify();
}

std::optional<Problem> Problem::split_off(int64_t max_extent) {
  int k = 0;
  while (k < kMaxOperands && (!data[k] || layout.extent(k) <= max_extent)) ++k;
  if (k == kMaxOperands) return std::nullopt;

  const auto reach = [&](const Dim& dim) { return (dim.size - 1) * dim.stride[k]; };
  const int d = std::max_element(layout.begin(), layout.end(),
                                 [&](const Dim& a, const Dim& b) { return reach(a) < reach(b); }) -
                layout.begin();
  // A power of two keeps both parts aligned alike, and a flat mask in whole words.
  const int64_t kept = floor_power_of_two(layout[d].size - 1);
  mask.is_scattered |= layout.rank() > 1 || kept % 32 != 0;

  Problem rest = *this;
  layout[d].size = kept;
  rest.layout[d].size -= kept;
  for (k = 0; k < kMaxOperands; ++k) rest.data[k] += kept * layout[d].stride[k] * width[k];
  if (mask.data) rest.mask.first_bit += kept * layout[d].stride[operands];
  // Runs of whole words each look after their own, since they may take different kernels. Scattered
  // parts all OR their bits in, so the first clears for both.
  if (mask.unwritten_bytes && !mask.is_scattered) mask.unwritten_bytes = kept / 8;
  rest.mask.unwritten_bytes -= mask.unwritten_bytes;
  layout.simplify();
  rest.layout.simplify();
  return rest;
}

void Problem::detach_sides() {
  if (sides == 0) return;
  side_layout = layout;
  for (int d = 0; d < layout.rank(); ++d) {
    for (int k = 1; k < kMaxOperands; ++k) {
      (k > side_slot(sides) ? layout : side_layout)[d].stride[k] = 0;
    }
  }
  layout.simplify();
  side_layout.simplify();
}

int Problem::misalignment(int operand, int elements) const {
  return reinterpret_cast<uintptr_t>(data[operand]) >> __builtin_ctz(width[operand]) &
         (elements - 1);
}

bool Problem::runs_aligned(int operand, unsigned run_dims, int elements) const {
  return layout.keeps_alignment(operand, run_dims, elements) &&
         misalignment(operand, elements) == 0;
}

}  // namespace fastops::map
