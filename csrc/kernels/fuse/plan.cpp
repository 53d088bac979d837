#include "kernels/fuse/plan.h"

#include <algorithm>
#include <numeric>

namespace fastops::fuse {
namespace {

// More elements share the cost of a step, but leave fewer warps to hide latency. 32 gain nothing.
int choose_elements(int64_t numel, int slot_bytes, int sm_count) {
  constexpr int kEnoughWarps = 12;
  const int warp_bytes = bytes_per_warp(slot_bytes, 16);
  const bool fills_gpu = numel >= int64_t{kEnoughWarps} * sm_count * kWarpSize * 16;
  return fills_gpu && warp_bytes * kEnoughWarps <= kSharedBytesPerSm ? 16 : 8;
}

// A vector is 16 bytes of the widest operand, so that a warp's accesses leave no gaps. One that is
// broadcast comes from the cache, and has no say.
int choose_lanes(const Problem& problem) {
  for (const Operand& operand : problem.all_operands()) {
    const bool is_broadcast = std::count(operand.strides, operand.strides + problem.rank, 0) > 0;
    if (operand.width == 8 || (operand.width == 4 && !is_broadcast)) return 4;
  }
  return 8;
}

// The order of a row's additions follows from this, so only the dtypes and its length have a say,
// and not what is broadcast: with a single row, nothing is.
int choose_row_lanes(const Problem& problem, int row_length) {
  bool has_narrow_input = false;
  for (const Operand& operand : problem.all_operands()) {
    if (operand.is_per_row) continue;
    if (operand.width == 8) return 4;
    if (operand.width == 4 && operand.is_output && !operand.is_total()) return 4;
    has_narrow_input |= !operand.is_output && operand.width == 2;
  }
  return has_narrow_input && row_length % 8 != 4 ? 8 : 4;
}

// Every vector starts at a multiple of `whole`, and is cut short only at another.
Path choose_path(const Operand& operand, const Layout& layout, int lanes, int whole = 8) {
  // In a row shorter than this, too many vectors would cross its end.
  constexpr int kMinShiftedRow = 128;
  const int64_t length = layout[0].size, stride = layout[0].stride[0];
  const bool is_bits = operand.width == 0;
  const auto may_take = [&](Path path) {
    return is_possible(path, operand.width, lanes, operand.is_output);
  };
  if (stride == 0 && length >= lanes && may_take(Path::kRepeated)) return Path::kRepeated;
  if (stride != 1) return Path::kElements;

  const int unit = is_bits ? 8 : lanes;
  const int64_t first = reinterpret_cast<uintptr_t>(operand.data) / std::max(operand.width, 1);
  if (whole % unit == 0 && ((is_bits ? 0 : first) + operand.offset) % unit == 0) {
    if (layout.rank() == 1) return Path::kFlat;
    if (length % unit == 0 && layout.keeps_alignment(0, 1, unit)) return Path::kRows;
  }
  return may_take(Path::kShifted) && length >= kMinShiftedRow ? Path::kShifted : Path::kElements;
}

// After how many blocks an input's values come round again, or 0 if they do not.
int64_t period_in_blocks(const Operand& operand, const Layout& layout, int64_t block_elements) {
  const Dim& slowest = layout[layout.rank() - 1];
  if (!operand.keeps_slot || slowest.stride[0] != 0) return 0;
  const int64_t period = layout.numel() / slowest.size;
  return period / std::gcd(period, block_elements);
}

// Whether an input has the same value `distance` elements later, wherever that starts.
bool comes_round_again(const Layout& layout, int64_t distance) {
  const Dim& slowest = layout[layout.rank() - 1];
  return slowest.stride[0] == 0 && distance % (layout.numel() / slowest.size) == 0;
}

// Keeping an input takes a grid that is itself about 8% slower, which only these make up for.
bool is_costly(Path path, const Layout& layout, int lanes) {
  if (path == Path::kRepeated) return layout.rank() > 1 && layout[0].size % lanes != 0;
  return path > Path::kRows;
}

bool repeats(const Layout& layout) {
  return std::ranges::any_of(layout, [](const Dim& dim) { return dim.stride[0] == 0; });
}

// A warp loads nothing while it computes, and too few fit on an SM for the others to make up for
// that. So each asks the L2 for what another will want, this many elements later. Much further, and
// the L2 would drop it before then.
int64_t elements_ahead(const Problem& problem, const Plan& plan, int sm_count) {
  constexpr int64_t kBytesAheadPerSm = 32 * 1024;
  int bytes = 0;
  for (int k = 0; k < problem.operand_count; ++k) {
    const Operand& operand = problem.operands[k];
    bytes += operand.is_per_row || repeats(plan.operands[k].layout) ? 0 : operand.width;
  }
  return kBytesAheadPerSm * sm_count / std::max(bytes, 1);
}

// The same as a distance in an input's memory. Values that repeat are in the cache anyway.
int distance_ahead(const Layout& layout, int64_t elements) {
  const Dim& slowest = layout[layout.rank() - 1];
  const int64_t steps = elements / (layout.numel() / slowest.size);
  return repeats(layout) || steps >= slowest.size ? 0 : steps * slowest.stride[0];
}

}  // namespace

Plan plan_pointwise(const Problem& problem, const Program& program, const Context& context) {
  Plan plan;
  const int64_t numel = problem.numel();
  plan.is_wide = is_wide(program);
  plan.slots = {plan.is_wide ? 8 : choose_elements(numel, program.slot_bytes, context.sm_count),
                program.slot_bytes, 0};
  plan.lanes = choose_lanes(problem);

  const int warp_bytes = plan.slots.warp_bytes();
  const int warps = warps_per_block(warp_bytes);
  const int64_t block_elements = warps * kWarpSize * plan.slots.elements;
  const int64_t tiles = ceil_div(numel, block_elements);

  for (int k = 0; k < problem.operand_count; ++k) {
    problem.lay_out(plan.operands[k].layout, problem.operands[k]);
  }
  // A multiple of a tile keeps the requests aligned.
  const int64_t ahead =
      elements_ahead(problem, plan, context.sm_count) / block_elements * block_elements;

  // If the blocks that fit on the GPU take all the tiles, and are a whole number of periods, then
  // each loads a periodic input only once.
  const int64_t resident = std::min(
      context.sm_count * resident_blocks(warps, plan.slots, plan.is_wide), context.max_blocks);
  int64_t period = 0;
  for (int k = 0; k < problem.operand_count; ++k) {
    const Operand& operand = problem.operands[k];
    OperandPlan& own = plan.operands[k];
    own.path = choose_path(operand, own.layout, plan.lanes);
    const bool may_stay = is_costly(own.path, own.layout, plan.lanes) && tiles >= 4 * resident;
    const int64_t blocks = may_stay ? period_in_blocks(operand, own.layout, block_elements) : 0;
    const int64_t shared = std::lcm(blocks, std::max<int64_t>(period, 1));
    own.stays = blocks > 0 && resident % shared <= resident / 8;
    own.ahead = operand.is_output ? 0 : distance_ahead(own.layout, ahead);
    if (own.stays) period = shared;
  }
  plan.grid = {period ? resident / period * period : tiles, warps * kWarpSize, warps * warp_bytes};
  return plan;
}

Plan plan_rows(const Problem& problem, const Program& program, const Teams& teams,
               const Context& context) {
  Plan plan;
  plan.is_wide = is_wide(program);
  plan.slots = teams.slots;
  plan.lanes = choose_row_lanes(problem, teams.row_length);
  plan.teams = teams;
  const int threads = teams.threads * teams.per_block;
  plan.grid = {teams.blocks(), threads,
               threads / kWarpSize * plan.slots.warp_bytes() + kTeamCellBytes};

  for (int k = 0; k < problem.operand_count; ++k) {
    const Operand& operand = problem.operands[k];
    Layout& layout = plan.operands[k].layout;
    if (operand.is_per_row) layout.append({teams.segments_per_row, {operand.is_total()}});
    problem.lay_out(layout, operand, operand.is_per_row ? problem.row_rank : 0);
  }
  // What is asked for waits in the L2 while the blocks in between go through all of their rounds,
  // unless all blocks run at once.
  const int64_t waits = teams.gathers ? 1 : teams.rounds;
  const int64_t ahead =
      elements_ahead(problem, plan, context.sm_count) / waits & -(kWarpSize * plan.slots.elements);
  // Packed bits need two threads to a byte, if each has only half of one.
  const int whole =
      std::gcd(std::gcd<int64_t>(teams.row_length, problem.numel()), teams.threads * plan.lanes);

  for (int k = 0; k < problem.operand_count; ++k) {
    const Operand& operand = problem.operands[k];
    OperandPlan& own = plan.operands[k];
    own.path =
        operand.is_per_row ? Path::kPerRow : choose_path(operand, own.layout, plan.lanes, whole);
    own.stays =
        operand.keeps_slot && teams.rounds > 1 &&
        comes_round_again(own.layout, operand.is_per_row ? teams.count : teams.round_elements());
    own.ahead = operand.is_output || operand.is_per_row ? 0 : distance_ahead(own.layout, ahead);
  }
  return plan;
}

const char* kernel_name(const Problem& problem) {
  return problem.has_rows ? "rows" : problem.gathers() ? "columns" : "pointwise";
}

std::string describe(const Problem& problem, const Program& program, const Plan& plan) {
  constexpr const char* kPaths[] = {"flat", "rows", "repeated", "shifted", "elements", "per_row"};
  std::string lists[2];
  for (int k = 0; k < problem.operand_count; ++k) {
    std::string& list = lists[problem.operands[k].is_output];
    list += list.empty() ? "" : ",";
    list += kPaths[static_cast<int>(plan.operands[k].path)];
    list += plan.operands[k].stays ? "(once)" : problem.operands[k].is_total() ? "(total)" : "";
  }
  std::string text = "steps=" + std::to_string(program.step_count) + (plan.is_wide ? " wide" : "") +
                     " elements=" + std::to_string(plan.slots.elements) +
                     " lanes=" + std::to_string(plan.lanes);
  if (const auto& teams = plan.teams) {
    text += " team=" + std::to_string(teams->threads);
    if (problem.has_rows) text += " segments=" + std::to_string(teams->segments_per_row);
    text += " rounds=" + std::to_string(teams->rounds);
  }
  return text + " in=" + lists[0] + " out=" + lists[1];
}

}  // namespace fastops::fuse
