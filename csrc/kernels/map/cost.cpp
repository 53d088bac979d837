// The constants are cycles of an SM. benchmarks/fit_costs.py fits those of type double, to the time
// of every kernel that can run each of some thousands of everyday calls on an H200.
#include "kernels/map/cost.h"

#include <algorithm>
#include <cmath>

#include "kernels/map/box/walk.h"
#include "kernels/map/traffic.h"

namespace fastops::map {
namespace {

struct Cost {
  double set_up = 0;   // How much longer than `strided` the first and last blocks idle an SM.
  double work = 0;     // Of all the SMs, in instructions and in the L1.
  double sectors = 0;  // Beyond the least that DRAM must move.
  bool reads_in_output_order = false;
};

constexpr double kSectorCycles = 1.64;
constexpr double kRefetchedSectorCycles = 3;  // They come at random.

// Gathering: a warp's instructions. Each dimension adds a division to finding an element.
constexpr double kElementCycles = 3.1;  // One element's offset and access, for each operand.
constexpr double kDimensionCycles = 0.75;
constexpr double kBroadcastParamCycles = 9.5;
constexpr double kQuadCycles = 14, kCrossingQuadCycles = 19;
constexpr double kRepeatCycles = 11.5;
// For each operand, and for each of its elements if any vector crosses a row's end.
constexpr double kRaggedVectorCycles = 9.5, kCrossingElementCycles = 1.75;

// A cycle of the L1 costs little while instructions hide it.
constexpr double kHiddenLoadCycles = 0.19, kExposedLoadCycles = 0.85;
constexpr double kLoadsPerInstructionCycle = 1.33;

constexpr double kRaggedSetUpCycles = 1400, kGatheredElementSetUpCycles = 85;
constexpr double kLoadInFlightCycles = 2.5;  // The last warps wait for the L1 to serve them all.

// Tiles and boxes: a thread writes its vectors in turn, and waits for other inputs at each.
constexpr double kVectorSetUpCycles = 345, kFurtherInputSetUpCycles = 550;
constexpr double kFurtherInputCycles = 21, kFurtherInputLoadCycles = 0.75;

constexpr double kTileSetUpCycles = 1500;
constexpr double kUnalignedBytesSetUpCycles = 1500;   // Each of 16 elements finds its own place.
constexpr double kFurtherRunSetUpCycles = 42;         // Every element does, for each packed run.
constexpr double kShiftedIterationSetUpCycles = 800;  // A thread waits for two vectors at a time.
constexpr double kTileWarpCycles = 55;                // However empty small axes leave the tile.
constexpr double kStagedRowCycles = 0.55, kShiftedVectorCycles = 21;
constexpr double kGatheredElementCycles = 0.9;
constexpr double kPackedRunCycles = 15;
constexpr double kClippedElementCycles = 6.5;  // Where the write axis starts and ends.

constexpr double kBoxSetUpCycles = 400, kBoxIterationSetUpCycles = 650;
constexpr double kBoxLoadCycles = 2.25, kBoxLineCycles = 0.65, kWavefrontCycles = 0.7;
constexpr double kBoxVectorCycles = 8, kBoxClippedElementCycles = 2;
constexpr double kBoxReadRunSectors = 0.7;  // DRAM is slower for each run that it must find.
constexpr int kLongRunBytes = 512;

// Every other kernel takes at least this much longer than `strided` to get through one block.
constexpr double kLeastSetUpCycles = 700;

// For a kernel whose threads load `vec_size` neighbours in the output as scalars, `unroll` times.
Cost gathering_cost(const Problem& problem, int vec_size, int unroll, double instructions,
                    bool loads_rows_whole = false) {
  double loads = 0;
  for (int k = 1; k < problem.operands; ++k) {
    const bool is_whole = loads_rows_whole && problem.layout[0].stride[k] <= 1;
    if (!is_whole && !problem.repeats_earlier_input(k)) loads += load_cycles(problem, k, vec_size);
  }
  const double hidden = std::min(loads, instructions * kLoadsPerInstructionCycle);
  const double per_warp =
      instructions + hidden * kHiddenLoadCycles + (loads - hidden) * kExposedLoadCycles;
  return {.set_up = loads * unroll * kLoadInFlightCycles,
          .work = per_warp * problem.layout.numel() / (kWarpSize * vec_size),
          .reads_in_output_order = true};
}

Cost strided_cost(const Problem& problem, int unroll) {
  return gathering_cost(problem, 1, unroll,
                        kElementCycles * problem.operands +
                            (problem.sides ? kBroadcastParamCycles : 0) +
                            kDimensionCycles * problem.layout.rank());
}

// What tiles and boxes share. Each thread writes `vectors`.
Cost writing_cost(const Problem& problem, const Plan& plan, int staged, double vectors) {
  Cost cost{.set_up = vectors * kVectorSetUpCycles};
  const unsigned others = ((1u << problem.operands) - 2) & ~problem.inputs_same_as(staged);
  if (!others) return cost;
  cost.set_up += vectors * kFurtherInputSetUpCycles;
  cost.work = vectors * plan.grid.tiles * (plan.grid.threads / kWarpSize) * kFurtherInputCycles;
  for (int k = 1; k < problem.operands; ++k) {
    if (!(others >> k & 1) || problem.layout[0].stride[k] <= 1) continue;
    cost.work += kFurtherInputLoadCycles * load_cycles(problem, k, plan.vec_size) *
                 problem.layout.numel() / (kWarpSize * plan.vec_size);
  }
  return cost;
}

Cost cost_of(const StridedPlan& strided, const Problem& problem, const Plan&) {
  return strided_cost(problem,
                      strided.is_short ? kShortUnroll : strided_unroll(problem.vec_size()));
}

Cost cost_of(const QuadsPlan&, const Problem& problem, const Plan&) {
  const bool crosses = problem.layout.select(3).numel() % kQuad != 0;
  return gathering_cost(
      problem, kQuad, kQuadsUnroll,
      (crosses ? kCrossingQuadCycles : kQuadCycles) + kDimensionCycles * problem.layout.rank());
}

Cost cost_of(const RaggedRowsPlan&, const Problem& problem, const Plan& plan) {
  const double crossing_warps =
      std::min(1.0, 1.0 * kWarpSize * plan.vec_size / problem.layout[0].size);
  const double per_operand =
      kRaggedVectorCycles + crossing_warps * plan.vec_size * kCrossingElementCycles;
  Cost cost = gathering_cost(problem, plan.vec_size, kRowsUnroll, per_operand * problem.operands,
                             /*loads_rows_whole=*/true);
  cost.set_up += kRaggedSetUpCycles;
  for (int k = 1; k < problem.operands; ++k) {
    const bool is_gathered = problem.layout[0].stride[k] > 1 && !problem.repeats_earlier_input(k);
    cost.set_up += is_gathered * plan.vec_size * kGatheredElementSetUpCycles;
  }
  return cost;
}

Cost cost_of(const RepeatPlan&, const Problem& problem, const Plan& plan) {
  return gathering_cost(problem, plan.vec_size, kRepeatUnroll, kRepeatCycles,
                        /*loads_rows_whole=*/true);
}

Cost cost_of(const TilePlan& tile, const Problem& problem, const Plan& plan) {
  const Layout& layout = problem.layout;
  const double elements = tile.rows * tile.columns;
  Cost cost = writing_cost(problem, plan, tile.staged,
                           std::ceil(elements / (plan.vec_size * plan.grid.threads)));
  const double rows =
      std::min<int64_t>(tile.rows + tile.halo, layout.select(tile.write_dims).numel());
  double per_tile = plan.grid.threads / kWarpSize * kTileWarpCycles +
                    elements / kWarpSize * kGatheredElementCycles +
                    tile.packed_write_period * kPackedRunCycles;
  if (!tile.packed_read) per_tile += rows * kStagedRowCycles;
  if (tile.staging == Staging::kShifted) {
    const double staged_bytes = rows * tile.pitch * problem.width[tile.staged];
    per_tile += staged_bytes / (kWarpSize * kVectorBytes) * kShiftedVectorCycles;
    const double iterations = std::ceil(staged_bytes / (2 * kVectorBytes * plan.grid.threads));
    cost.set_up += iterations * kShiftedIterationSetUpCycles;
  }
  if (tile.packed_write_period) {
    const int runs = ceil_div(tile.packed_write_period, plan.grid.threads / tile.write_threads);
    cost.set_up += (runs - 1) * plan.vec_size * kFurtherRunSetUpCycles;
  }
  if (tile.halo)
    per_tile += tile.columns * plan.vec_size * kClippedElementCycles / tile.write_tiles;
  const bool has_unaligned_bytes =
      plan.vec_size == kVectorBytes && tile.staging != Staging::kAligned;
  cost.set_up += kTileSetUpCycles + has_unaligned_bytes * kUnalignedBytesSetUpCycles;
  cost.work += plan.grid.tiles * per_tile;
  return cost;
}

Cost cost_of(const BoxPlan& box, const Problem& problem, const Plan& plan) {
  const int vec_size = plan.vec_size, threads = plan.grid.threads,
            width = problem.width[box.staged];
  const int run = box.run_length(), runs = box.volume() / run;
  const bool is_ragged =
      run % vec_size != 0 || !problem.runs_aligned(0, (1u << box.run_rank) - 1, vec_size);
  const int vectors = ceil_div(runs, threads / box.run_threads) *
                      ceil_div(ceil_div(run, vec_size) + is_ragged, box.run_threads);
  Cost cost = writing_cost(problem, plan, box.staged, vectors);

  const Layout cell = cell_of(problem, box);
  const int cell_size = cell.numel();
  const double per_load = kBoxLoadCycles +
                          units_touched(cell, 0, width, kWarpSize, kLineBytes) * kBoxLineCycles +
                          wavefronts(cell, 1, width) * kWavefrontCycles;
  const double per_box = ceil_div(cell_size, kWarpSize) * box_unroll(width) * per_load +
                         threads / kWarpSize * vectors * kBoxVectorCycles +
                         is_ragged * runs * vec_size * kBoxClippedElementCycles;
  const Layout source = source_of(problem, box);
  cost.set_up += (ceil_div(cell_size, threads) - 1) * kBoxIterationSetUpCycles + kBoxSetUpCycles;
  cost.work += plan.grid.tiles * per_box;
  cost.sectors = plan.grid.tiles * kBoxReadRunSectors *
                 units_touched(source, 0, width, source.numel(), kLongRunBytes);
  return cost;
}

// Whole, aligned vectors take next to no instructions.
Cost cost_of(const auto&, const Problem&, const Plan&) { return {.reads_in_output_order = true}; }

}  // namespace

bool is_too_short_to_plan(const Problem& problem, int sm_count) {
  return strided_cost(problem, kShortUnroll).work <= kLeastSetUpCycles * sm_count;
}

CheapestPlan::CheapestPlan(const Problem& problem, const Context& context)
    : problem_(problem),
      sm_count_(context.sm_count),
      overrides_(context.overrides),
      least_sectors_(least_sectors(problem)),
      refetched_sectors_(refetched_sectors(problem)) {}

double CheapestPlan::cycles(const Plan& plan) const {
  const Cost cost =
      std::visit([&](const auto& kernel) { return cost_of(kernel, problem_, plan); }, plan.kernel);
  const double memory = (least_sectors_ + cost.sectors) * kSectorCycles +
                        cost.reads_in_output_order * refetched_sectors_ * kRefetchedSectorCycles;
  // The other SMs wait for the one that has the most blocks.
  const int64_t blocks = plan.grid.tiles;
  const double work = cost.work * round_up<int64_t>(blocks, std::max(sm_count_, 1)) / blocks;
  // The two overlap, but not perfectly.
  return cost.set_up * sm_count_ + std::hypot(memory, work);
}

void CheapestPlan::consider(const Plan& plan) {
  const double estimate = cycles(plan);
  if (!plan_ || overrides_.prefers(kernel_of(plan), kernel_of(*plan_), estimate < fewest_cycles_)) {
    plan_ = plan;
    fewest_cycles_ = estimate;
  }
}

}  // namespace fastops::map
