#include "kernels/map/plan.h"

#include <algorithm>
#include <sstream>

namespace fastops::map {
namespace {

// With two vectors per thread this is 4 KiB per block, the fastest size for flat work.
constexpr int kFlatThreads = 128;

// A misaligned row of the output with fewer vectors than this has hardly a whole one to store.
constexpr int kMinRaggedChunks = 4;

// Past this, a thread's elements share no cache line, and neighbouring threads' should.
constexpr int kMaxGatheredStep = 8;

bool is_flat(const Problem& problem) {
  const Dim& dim = problem.layout[0];
  if (problem.layout.rank() > 1) return false;
  return dim.size == 1 ||
         (dim.stride[0] == 1 && *std::max_element(dim.stride, dim.stride + problem.operands) == 1);
}

Plan plan_flat(const Problem& problem, int lanes, int threads) {
  Plan plan{Kernel::kFlat, {}, lanes};
  plan.head = problem.misalignment(0, lanes);
  for (int k = 1; k < problem.operands; ++k) {
    plan.shifted |= problem.layout[0].stride[k] && problem.misalignment(k, lanes) != plan.head;
  }
  plan.grid = {ceil_div<int>(problem.layout[0].size + plan.head, threads * kFlatUnroll * lanes),
               threads};
  plan.shares_mask_words = plan.head != 0;
  return plan;
}

std::optional<Plan> plan_rows(const Problem& problem, int lanes, bool may_repeat) {
  const Layout& layout = problem.layout;
  const int length = layout[0].size;
  if (layout[0].stride[0] != 1 || length < lanes) return std::nullopt;

  bool is_whole = length % lanes == 0;
  for (int k = 0; k < problem.operands; ++k) {
    const int64_t step = layout[0].stride[k];
    if (k == 1 && step > kMaxGatheredStep) return std::nullopt;
    is_whole &= step == 0 || (step == 1 && problem.runs_aligned(k, 1, lanes));
  }
  if (!is_whole && lanes <= kMaxScalarLanes) return std::nullopt;

  Plan plan{is_whole ? Kernel::kAlignedRows : Kernel::kRows, {}, lanes};
  int64_t chunks = ceil_div<int64_t>(layout.numel(), lanes);
  if (!is_whole && (layout.extent(0) != layout.numel() || problem.misalignment(0, lanes) != 0)) {
    const bool aligned = problem.runs_aligned(0, 1, lanes);
    if (!aligned && length < kMinRaggedChunks * lanes) return std::nullopt;
    plan.row_chunks = ceil_div(length + (aligned ? 0 : lanes - 1), lanes);
    plan.shares_mask_words = true;
    chunks = plan.row_chunks * (layout.numel() / length);
  }
  const bool repeats =
      may_repeat && !is_whole && !plan.row_chunks && layout[0].stride[1] == 0 && !problem.mask.data;
  if (repeats) plan.kernel = Kernel::kRepeat;
  plan.grid = {ceil_div<int64_t>(chunks, kRowsThreads * (repeats ? kRepeatUnroll : kRowsUnroll)),
               kRowsThreads};
  return plan;
}

// A vector may run over several rows of a table only if they are evenly spaced.
bool sides_allow_vectors(const Problem& problem, int lanes) {
  const Layout& sides = problem.side_layout;
  return sides.rank() <= 2 || sides[0].size >= lanes;
}

Plan choose(const Problem& problem, Repertoire repertoire, int flat_threads) {
  const int lanes =
      kVectorBytes / *std::max_element(problem.width, problem.width + problem.operands);
  if (repertoire.vectors && sides_allow_vectors(problem, lanes)) {
    if (is_flat(problem)) {
      return plan_flat(problem, lanes, flat_threads ? flat_threads : kFlatThreads);
    }
    if (repertoire.tiles) {
      const auto plan = plan_tile(problem, lanes);
      if (plan && (repertoire.packed_tiles || !plan->tile.packed_write_period)) return *plan;
    }
    if (const auto plan = plan_rows(problem, lanes, repertoire.repeats)) return *plan;
  }
  const int64_t tiles =
      ceil_div<int64_t>(problem.layout.numel(), kRowsThreads * strided_unroll(lanes));
  return {Kernel::kStrided, {tiles, kRowsThreads}, 1};
}

}  // namespace

Plan make_plan(const Problem& problem, Repertoire repertoire, int flat_threads) {
  Plan plan = choose(problem, repertoire, flat_threads);
  plan.shares_mask_words |= problem.mask.is_scattered;
  return plan;
}

const char* kernel_name(const Plan& plan) {
  switch (plan.kernel) {
    case Kernel::kFlat: return "flat";
    case Kernel::kAlignedRows: return "aligned_rows";
    case Kernel::kRows: return "rows";
    case Kernel::kRepeat: return "repeat";
    case Kernel::kStrided: return "strided";
    default: return plan.tile.packed_read || plan.tile.packed_write_period ? "narrow_tile" : "tile";
  }
}

std::string describe(const Problem& problem, const Plan& plan) {
  constexpr const char* kStagingNames[] = {"aligned", "drifting", "shifted"};
  std::ostringstream text;
  text << "shape=";
  for (int d = problem.layout.rank() - 1; d >= 0; --d) {
    text << problem.layout[d].size << (d ? "x" : "");
  }
  text << " lanes=" << plan.lanes;
  if (plan.kernel == Kernel::kFlat) text << " head=" << plan.head << " shifted=" << plan.shifted;
  if (plan.kernel == Kernel::kRows) text << " row_chunks=" << plan.row_chunks;
  if (plan.kernel == Kernel::kTile) {
    text << " tile=" << plan.tile.rows << "x" << plan.tile.columns << " halo=" << plan.tile.halo
         << " staging=" << kStagingNames[static_cast<int>(plan.tile.staging)];
  }
  return text.str();
}

}  // namespace fastops::map
