#include "kernels/map/split.h"

#include <algorithm>

#include "kernels/core/piece_size.h"

namespace fastops::map {
namespace {

// Enough for DRAM's full rate, even in bytes.
constexpr int kRunElements = 256;

// Returns the later piece. A cut at a power of two leaves flat bits in whole words.
Problem split(Problem& problem, Cut cut) {
  Layout& layout = problem.layout;
  SavedBits& bits = problem.bits;
  const auto [d, kept] = cut;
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
    if (!problem.data[k]) continue;
    if (const auto cut = problem.layout.cut_for_offsets(k)) return split(problem, *cut);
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
  const Layout& layout = problem.layout;
  const int longest = std::ranges::max_element(layout, {}, &Dim::size) - layout.begin();
  return split(problem, layout.cut_along(longest));
}

}  // namespace fastops::map
