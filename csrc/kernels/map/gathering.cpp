#include "kernels/map/gathering.h"

#include <algorithm>
#include <numeric>

#include "kernels/map/plan.h"

namespace fastops::map {
namespace {

// A warp's instructions for one element each: its offsets and its access, for every operand.
constexpr int kCyclesPerOperand = 6;
constexpr int kTableCycles = 12;
constexpr int kQuadCycles = 16;  // For all four elements.

constexpr int kMemoryBytesPerCycle = 18;  // One SM's share of DRAM.

// What a block takes at a time. Elements that lie further apart in the output share no L1.
constexpr int kBlockElements = 1024;

int instruction_cycles(const Problem& problem) {
  return kCyclesPerOperand * problem.operands + (problem.sides ? kTableCycles : 0);
}

// About how many units of memory of `bytes` each hold a warp's `elements` of an operand.
int64_t units_touched(const Problem& problem, int operand, int elements, int bytes) {
  Layout covered = problem.layout.leading(elements);
  covered.simplify(operand);
  int64_t runs = 1, run_bytes = problem.width[operand];
  for (const Dim& dim : covered) {
    const int64_t stride = dim.stride[operand] * problem.width[operand];
    if (stride < std::max<int64_t>(run_bytes + 1, bytes)) {
      run_bytes += (dim.size - 1) * stride;
    } else {
      runs *= dim.size;
    }
  }
  return runs * ceil_div<int64_t>(run_bytes, bytes) * elements / covered.numel();
}

// For a warp whose threads each load `lanes` neighbours in the output, one at a time. The L1 serves
// a line in a cycle, and fetches a sector in a cycle. The block's other warps share what it has
// fetched, unless the input's neighbours are far apart in the output.
int64_t load_cycles(const Problem& problem, int operand, int lanes) {
  const Layout& layout = problem.layout;
  const auto touched = [&](int bytes) {
    return units_touched(problem, operand, kWarpSize * lanes, bytes);
  };
  const int64_t serving = lanes * std::min<int64_t>(touched(kLineBytes), kWarpSize);
  const int64_t apart = layout.select((1u << layout.fastest_dim(operand)) - 1).numel();
  return apart > kBlockElements ? std::max(serving, touched(kSectorBytes)) : serving;
}

// The most that instructions, the L1 or DRAM take.
int64_t call_cycles(const Problem& problem, int lanes, int instructions) {
  int64_t loads = 0;
  for (int k = 1; k < problem.operands; ++k) loads += load_cycles(problem, k, lanes);
  const int elements = kWarpSize * lanes;
  const int bytes = elements * std::accumulate(problem.width, problem.width + problem.operands, 0);
  return ceil_div<int64_t>(problem.layout.numel(), elements) *
         std::max<int64_t>({instructions, loads, bytes / kMemoryBytesPerCycle});
}

}  // namespace

int64_t strided_cycles(const Problem& problem) {
  return call_cycles(problem, 1, instruction_cycles(problem));
}

int64_t quads_cycles(const Problem& problem) { return call_cycles(problem, kQuad, kQuadCycles); }

bool gathers_vectors_faster(const Problem& problem, int lanes) {
  int64_t bytes_per_thread = 0;
  for (int k = 1; k < problem.operands; ++k) {
    const int64_t step = problem.layout[0].stride[k];
    if (step > 1) bytes_per_thread += step * lanes * problem.width[k];
  }
  return kWarpSize * bytes_per_thread / kLineBytes <= instruction_cycles(problem);
}

}  // namespace fastops::map
