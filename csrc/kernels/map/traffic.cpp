#include "kernels/map/traffic.h"

#include <algorithm>
#include <utility>

namespace fastops::map {
namespace {

// What a block takes at a time. Elements that lie further apart in the output share no L1.
constexpr int kBlockElements = 1024;

// A sector stays in the L2 while about this much else passes through.
constexpr int kCachedBytes = 12 << 20;

// DRAM reads two sectors at a time.
constexpr int kBurstBytes = 2 * kSectorBytes;

constexpr int kBanks = 32, kBankBytes = 4;

// If the call were cut into stretches of the output, which each fetch what they need.
int64_t units_in_stretches(const Problem& problem, int operand, int64_t stretch, int bytes) {
  const int64_t numel = problem.layout.numel();
  stretch = std::min(stretch, numel);
  return units_touched(problem.layout, operand, problem.width[operand], stretch, bytes) * numel /
         stretch;
}

}  // namespace

int64_t least_sectors(const Problem& problem) {
  int64_t sectors = 0;
  for (int k = 0; k < problem.operands; ++k) {
    if (problem.repeats_earlier_input(k)) continue;
    sectors += std::min(units_in_stretches(problem, k, INT32_MAX, kSectorBytes),
                        problem.layout.extent(k) * problem.width[k] / kSectorBytes);
  }
  return sectors;
}

int64_t refetched_sectors(const Problem& problem) {
  int64_t bursts = 0;
  for (int k = 1; k < problem.operands; ++k) {
    const int64_t cached = kCachedBytes / (problem.width[0] + problem.width[k]);
    // An input that is expanded or overlaps itself is small, and stays.
    const bool may_be_lost =
        problem.layout.numel() > cached && problem.layout.extent(k) >= problem.layout.numel();
    if (!may_be_lost || problem.repeats_earlier_input(k)) continue;
    bursts += std::max<int64_t>(units_in_stretches(problem, k, cached, kBurstBytes) -
                                    units_in_stretches(problem, k, INT32_MAX, kBurstBytes),
                                0);
  }
  return bursts * (kBurstBytes / kSectorBytes);
}

// The L1 serves a line in a cycle, and fetches a sector in a cycle. The block's other warps share
// what it has fetched, unless the input's neighbours are far apart in the output.
int64_t load_cycles(const Problem& problem, int operand, int vec_size) {
  const Layout& layout = problem.layout;
  const int width = problem.width[operand];
  // One load takes every `vec_size`-th element, and so may skip whole rows.
  Layout loaded = layout;
  int unskipped = vec_size;
  for (int d = 0; d < loaded.rank() && unskipped % loaded[d].size == 0; ++d) {
    unskipped /= std::exchange(loaded[d].size, 1);
  }
  const int64_t lines = units_touched(loaded, operand, width, kWarpSize * unskipped, kLineBytes);
  const int64_t serving = vec_size * std::min<int64_t>(lines, kWarpSize);
  const int64_t apart = layout.select((1u << layout.fastest_dim(operand)) - 1).numel();
  if (apart <= kBlockElements) return serving;
  return std::max(serving,
                  units_touched(layout, operand, width, kWarpSize * vec_size, kSectorBytes));
}

int wavefronts(const Layout& layout, int operand, int width) {
  int index[kMaxRank] = {}, words[kWarpSize], per_bank[kBanks] = {};
  const int lanes = std::min<int64_t>(layout.numel(), kWarpSize);
  for (int lane = 0, offset = 0; lane < lanes; ++lane) {
    words[lane] = offset * width / kBankBytes;
    // Lanes that have the same word share a wavefront.
    if (std::find(words, words + lane, words[lane]) == words + lane)
      ++per_bank[words[lane] % kBanks];
    for (int d = 0; d < layout.rank(); ++d) {
      offset += layout[d].stride[operand];
      if (++index[d] < layout[d].size) break;
      offset -= std::exchange(index[d], 0) * layout[d].stride[operand];
    }
  }
  return std::ranges::max(per_bank);
}

}  // namespace fastops::map
