#include "kernels/map/gathering.h"

#include <algorithm>
#include <numeric>

namespace fastops::map {
namespace {

// A warp's instructions for one element each: its offsets and its access, for every operand.
constexpr int kCyclesPerOperand = 6;
constexpr int kTableCycles = 12;

constexpr int kMemoryBytesPerCycle = 18;  // One SM's share of DRAM.

// What a block takes at a time. Elements that lie further apart in the output share no L1.
constexpr int kBlockElements = 1024;

int instruction_cycles(const Problem& problem) {
  return kCyclesPerOperand * problem.operands + (problem.sides ? kTableCycles : 0);
}

// The L1 serves a line in a cycle. If it must fetch what no other warp of the block wants, it gets
// only a sector in that time.
int bytes_per_cycle(const Layout& layout, int operand) {
  const unsigned faster_in_output = (1u << layout.fastest_dim(operand)) - 1;
  return layout.select(faster_in_output).numel() > kBlockElements ? kSectorBytes : kLineBytes;
}

// For one load by a warp, whose threads take neighbouring elements of the output.
int64_t load_cycles(const Problem& problem, int operand) {
  Layout covered;
  for (Dim dim : problem.layout) {
    dim.size = std::min(dim.size, ceil_div<int64_t>(kWarpSize, covered.numel()));
    covered.append(dim);
  }
  covered.simplify(operand);

  const int served = bytes_per_cycle(problem.layout, operand);
  int64_t runs = 1, run_bytes = problem.width[operand];
  for (const Dim& dim : covered) {
    const int64_t stride = dim.stride[operand] * problem.width[operand];
    if (stride < std::max<int64_t>(run_bytes + 1, served)) {
      run_bytes += (dim.size - 1) * stride;
    } else {
      runs *= dim.size;
    }
  }
  return runs * ceil_div<int64_t>(run_bytes, served) * kWarpSize / covered.numel();
}

}  // namespace

int64_t strided_cycles(const Problem& problem) {
  int64_t loads = 0;
  for (int k = 1; k < problem.operands; ++k) loads += load_cycles(problem, k);
  const int bytes = kWarpSize * std::accumulate(problem.width, problem.width + problem.operands, 0);
  return ceil_div<int64_t>(problem.layout.numel(), kWarpSize) *
         std::max<int64_t>({instruction_cycles(problem), loads, bytes / kMemoryBytesPerCycle});
}

bool gathers_vectors_faster(const Problem& problem, int lanes) {
  int64_t bytes_per_thread = 0;
  for (int k = 1; k < problem.operands; ++k) {
    const int64_t step = problem.layout[0].stride[k];
    if (step > 1) bytes_per_thread += step * lanes * problem.width[k];
  }
  return kWarpSize * bytes_per_thread / kLineBytes <= instruction_cycles(problem);
}

}  // namespace fastops::map
