#include "kernels/map/split.h"

#include <algorithm>

#include "kernels/core/piece_size.h"

namespace fastops::map {
namespace {

// Enough for DRAM's full rate, even in bytes.
constexpr int kRunElements = 256;

// Cuts the dimension for which `measure` is greatest, and returns the later part.
Problem cut(Problem& problem, auto measure) {
  Layout& layout = problem.layout;
  SavedBits& bits = problem.bits;
  const int d = std::ranges::max_element(layout, {}, measure) - layout.begin();
  // A power of two keeps both parts aligned alike, and flat bits in whole words.
  const int64_t kept = floor_power_of_two(layout[d].size - 1);
  bits.is_scattered |= layout.rank() > 1 || kept % 32 != 0;

  Problem rest = problem;
  layout[d].size = kept;
  rest.layout[d].size -= kept;
  for (int k = 0; k < kMaxOperands; ++k)
    rest.data[k] += kept * layout[d].stride[k] * problem.width[k];
  if (bits.data) rest.bits.first_bit += kept * layout[d].stride[problem.operands];
  // Runs of whole words each look after their own, since they may take different kernels. Scattered
  // parts all OR their bits in, so the first clears for both.
  if (bits.unwritten_bytes && !bits.is_scattered) bits.unwritten_bytes = kept / 8;
  rest.bits.unwritten_bytes -= bits.unwritten_bytes;
  layout.simplify();
  rest.layout.simplify();
  return rest;
}

}  // namespace

std::optional<Problem> split_off(Problem& problem) {
  for (int k = 0; k < kMaxOperands; ++k) {
    if (!problem.data[k] || problem.layout.extent(k) <= kMaxExtent) continue;
    return cut(problem, [&](const Dim& dim) { return (dim.size - 1) * dim.stride[k]; });
  }
  return std::nullopt;
}

bool has_far_runs(const Problem& problem) {
  if (std::max(problem.layout.extent(0), problem.layout.extent(1)) <= kMaxExtent) return false;
  Layout by_input = problem.layout;
  by_input.simplify(1);
  return problem.layout.leading(kRunElements).extent(1) > kMaxExtent ||
         by_input.leading(kRunElements).extent(0) > kMaxExtent;
}

std::optional<Problem> split_off_by_count(Problem& problem) {
  if (problem.layout.numel() <= kMaxExtent) return std::nullopt;
  return cut(problem, &Dim::size);
}

}  // namespace fastops::map
