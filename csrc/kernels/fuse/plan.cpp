#include "kernels/fuse/plan.h"

#include <algorithm>
#include <numeric>
#include <span>

namespace fastops::fuse {
namespace {

// This only steers the choice of a grid, so one recent GPU's figures will do.
constexpr int kSharedBytesPerSm = 228 * 1024, kReservedBytesPerBlock = 1024;

int warps_per_block(int warp_bytes) {
  return floor_power_of_two(std::min(kMaxThreads / kWarpSize, kMaxSharedBytes / warp_bytes));
}

int resident_blocks(int warp_bytes, bool is_wide) {
  const int warps = warps_per_block(warp_bytes);
  return std::min(max_resident_warps(is_wide) / warps,
                  kSharedBytesPerSm / (warps * warp_bytes + kReservedBytesPerBlock));
}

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
  for (const Operand& operand : std::span(problem.operands, problem.operand_count)) {
    const bool is_broadcast = std::count(operand.strides, operand.strides + problem.rank, 0) > 0;
    if (operand.width == 8 || (operand.width == 4 && !is_broadcast)) return 4;
  }
  return 8;
}

Path choose_path(const Operand& operand, const Layout& layout, int lanes) {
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
  if (((is_bits ? 0 : first) + operand.offset) % unit == 0) {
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
int64_t elements_ahead(const Problem& problem, const Layout* layouts, int sm_count) {
  constexpr int64_t kBytesAheadPerSm = 32 * 1024;
  int bytes = 0;
  for (int k = 0; k < problem.operand_count; ++k) {
    bytes += repeats(layouts[k]) ? 0 : problem.operands[k].width;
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

Plan make_plan(const Problem& problem, const Program& program, const Context& context) {
  Plan plan;
  const int64_t numel = problem.numel();
  plan.is_wide = std::any_of(program.steps, program.steps + program.step_count,
                             [](const Step& step) { return step.type != DType::kFloat32; });
  plan.elements = plan.is_wide ? 8 : choose_elements(numel, program.slot_bytes, context.sm_count);
  plan.lanes = choose_lanes(problem);

  const int warp_bytes = bytes_per_warp(program.slot_bytes, plan.elements);
  const int warps = warps_per_block(warp_bytes);
  const int64_t block_elements = warps * kWarpSize * plan.elements;
  const int64_t tiles = ceil_div(numel, block_elements);

  Layout layouts[kMaxTensors];
  for (int k = 0; k < problem.operand_count; ++k) {
    layouts[k] = problem.layout_of(problem.operands[k]);
  }
  // A multiple of a tile keeps the requests aligned.
  const int64_t ahead =
      elements_ahead(problem, layouts, context.sm_count) / block_elements * block_elements;

  // If the blocks that fit on the GPU take all the tiles, and are a whole number of periods, then
  // each loads a periodic input only once.
  const int64_t resident =
      std::min(context.sm_count * resident_blocks(warp_bytes, plan.is_wide), context.max_blocks);
  int64_t period = 0;
  for (int k = 0; k < problem.operand_count; ++k) {
    const Operand& operand = problem.operands[k];
    const Path path = choose_path(operand, layouts[k], plan.lanes);
    const bool may_stay = is_costly(path, layouts[k], plan.lanes) && tiles >= 4 * resident;
    const int64_t own = may_stay ? period_in_blocks(operand, layouts[k], block_elements) : 0;
    const int64_t shared = std::lcm(own, std::max<int64_t>(period, 1));
    const bool stays = own > 0 && resident % shared <= resident / 8;
    plan.operands[k] = {path, stays, operand.is_output ? 0 : distance_ahead(layouts[k], ahead)};
    if (stays) period = shared;
  }
  plan.grid = {period ? resident / period * period : tiles, warps * kWarpSize, warps * warp_bytes};
  return plan;
}

std::string describe(const Problem& problem, const Program& program, const Plan& plan) {
  constexpr const char* kPaths[] = {"flat", "rows", "repeated", "shifted", "elements"};
  std::string lists[2];
  for (int k = 0; k < problem.operand_count; ++k) {
    std::string& list = lists[problem.operands[k].is_output];
    list += list.empty() ? "" : ",";
    list += kPaths[static_cast<int>(plan.operands[k].path)];
    list += plan.operands[k].stays ? "(once)" : "";
  }
  return "steps=" + std::to_string(program.step_count) + (plan.is_wide ? " wide" : "") +
         " elements=" + std::to_string(plan.elements) + " lanes=" + std::to_string(plan.lanes) +
         " in=" + lists[0] + " out=" + lists[1];
}

}  // namespace fastops::fuse
