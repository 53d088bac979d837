#include "kernels/map/split.h"

#include <algorithm>

#include "kernels/core/piece_size.h"

namespace fastops::map {

std::optional<Problem> split_off(Problem& problem) {
  Layout& layout = problem.layout;
  SavedBits& bits = problem.bits;
  int k = 0;
  while (k < kMaxOperands && (!problem.data[k] || layout.extent(k) <= kMaxExtent)) ++k;
  if (k == kMaxOperands) return std::nullopt;

  const auto reach = [&](const Dim& dim) { return (dim.size - 1) * dim.stride[k]; };
  const int d = std::max_element(layout.begin(), layout.end(),
                                 [&](const Dim& a, const Dim& b) { return reach(a) < reach(b); }) -
                layout.begin();
  // A power of two keeps both parts aligned alike, and flat bits in whole words.
  const int64_t kept = floor_power_of_two(layout[d].size - 1);
  bits.is_scattered |= layout.rank() > 1 || kept % 32 != 0;

  Problem rest = problem;
  layout[d].size = kept;
  rest.layout[d].size -= kept;
  for (k = 0; k < kMaxOperands; ++k) rest.data[k] += kept * layout[d].stride[k] * problem.width[k];
  if (bits.data) rest.bits.first_bit += kept * layout[d].stride[problem.operands];
  // Runs of whole words each look after their own, since they may take different kernels. Scattered
  // parts all OR their bits in, so the first clears for both.
  if (bits.unwritten_bytes && !bits.is_scattered) bits.unwritten_bytes = kept / 8;
  rest.bits.unwritten_bytes -= bits.unwritten_bytes;
  layout.simplify();
  rest.layout.simplify();
  return rest;
}

}  // namespace fastops::map
