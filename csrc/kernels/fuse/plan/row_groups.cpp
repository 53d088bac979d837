#include "kernels/fuse/plan/row_groups.h"

#include <numeric>

namespace fastops::fuse {
namespace {

// Partial totals are at most this part of the elements, unless they are too few to matter.
constexpr int kMinRounds = 8;
constexpr int kFewPartials = 256 * 1024;

// With nothing to gather, more rounds share the cost of starting a block, but the last wave of
// blocks then leaves more of the GPU idle.
constexpr int kMaxRounds = 2, kMinWaves = 4;

// How many layers of teams share `depth` rounds. Each takes `part` of those that fit on the GPU.
int64_t choose_layers(int64_t depth, int64_t layer_elements, double part) {
  // One wave of blocks is best if it nearly fills the GPU, and else several.
  constexpr double kEnoughOfGpu = 0.75;
  constexpr int kWaves = 4;
  const int64_t most = std::max({depth / kMinRounds, kFewPartials / layer_elements, int64_t{1}});
  int64_t layers = 1 / part;
  if (layers * part < kEnoughOfGpu) layers = std::min<int64_t>(kWaves / part, most / 2);
  layers = std::clamp<int64_t>(layers, 1, std::min(most, depth));
  return ceil_div(depth, ceil_div(depth, layers));  // No more than as many rounds need.
}

int team_threads(int64_t row_length, int elements, bool is_whole) {
  const int64_t threads = ceil_div<int64_t>(row_length, elements);
  if (threads <= kWarpSize) return ceil_power_of_two(threads);
  return is_whole ? round_up<int64_t>(threads, kWarpSize) : kWarpSize;
}

SlotMap row_slots(const Program& program) {
  return {is_wide(program) ? 8 : 16, std::max(program.slot_bytes, 1), program.row_slot_bytes};
}

}  // namespace

int longest_row(const Program& program, int shared_bytes) {
  const SlotMap slots = row_slots(program);
  const int warps = std::min(max_resident_warps(is_wide(program)),
                             (shared_bytes - kTeamCellBytes) / slots.warp_bytes());
  return warps * kWarpSize * slots.elements;
}

Teams plan_teams(const Problem& problem, const Program& program, const Context& context) {
  const SlotMap slots = row_slots(program);
  const int64_t kept = problem.numel(0, problem.kept_rank);
  const int64_t depth = problem.numel(problem.kept_rank, problem.rank);
  int64_t length = problem.numel(0, problem.row_rank);

  Teams teams{.slots = slots, .layers = 1, .gathers = problem.gathers()};
  teams.threads =
      problem.has_rows ? team_threads(length, slots.elements, problem.has_whole_rows) : kWarpSize;
  teams.per_block = std::max(warps_per_block(slots.warp_bytes()) * kWarpSize / teams.threads, 1);
  const int segment_length = teams.threads * slots.elements;
  const int64_t padded =
      problem.has_rows ? kept / length * round_up<int64_t>(length, segment_length) : kept;

  const int warps = teams.threads * teams.per_block / kWarpSize;
  const double resident = double(teams.per_block) * segment_length *
                          resident_blocks(warps, slots, is_wide(program), context);
  int64_t rows_per_round = kept / length;
  if (teams.gathers) {
    teams.layers = choose_layers(depth, kept, padded / resident);
    rows_per_round *= teams.layers;
  } else {
    const int64_t rounds = std::clamp<int64_t>(padded / resident / kMinWaves, 1, kMaxRounds);
    rows_per_round = ceil_div(rows_per_round, rounds);
  }
  if (!problem.has_rows) {
    // Each round must start on a whole vector, unless it is a single layer.
    const int unit = 8 / std::gcd<int64_t>(kept, 8);
    if (teams.layers > 1) teams.layers = unit > depth ? 1 : std::max(teams.layers / unit, 1) * unit;
    length = kept * teams.layers;
    rows_per_round = 1;
  }
  teams.row_length = length;
  teams.segments_per_row = ceil_div<int64_t>(length, segment_length);
  teams.count = rows_per_round * teams.segments_per_row;
  teams.rounds = ceil_div<int64_t>(problem.numel(), teams.round_elements());
  return teams;
}

}  // namespace fastops::fuse
