#include <bit>
#include <numeric>

#include "kernels/fuse/plan/paths.h"

namespace fastops::fuse {
namespace {

bool keeps_channel(const Problem& problem, int axis) {
  for (int k = 0; k < problem.operand_count; ++k) {
    if (problem.operands[k].is_per_row && problem.axes[axis].stride[k] != 0) return false;
  }
  return true;
}

// The run with the most rows, if its slabs start on whole vectors.
void choose_run(const Problem& problem, ChannelBlocks& blocks) {
  const Axes& axes = problem.axes;
  blocks.first_axis = blocks.end_axis = axes.rank();
  double most = 0;
  for (int first = 0, end = 0; first < axes.rank(); first = ++end) {
    while (end < axes.rank() && keeps_channel(problem, end)) ++end;
    const int64_t length = axes.numel(0, end), inner = axes.numel(0, first);
    const double speed = length % 8 == 0 ? 1 : length % 4 == 0 ? 0.5 : 0.1;
    const double worth = speed * length / std::lcm(inner, 8);
    if (end == first || worth <= most) continue;
    most = worth, blocks.first_axis = first, blocks.end_axis = end;
  }
  blocks.inner = axes.numel(0, blocks.first_axis);
  blocks.slab_length = axes.numel(0, blocks.end_axis);
  blocks.slab_count = problem.numel() / blocks.slab_length;
  blocks.row_length =
      std::min<int64_t>(std::lcm<int64_t>(blocks.inner, 8), round_up(blocks.slab_length, 8));
  int leading = 0;
  while (leading < blocks.first_axis && keeps_channel(problem, leading)) ++leading;
  blocks.columns_per_channel = blocks.inner == 1 ? blocks.row_length : axes.numel(0, leading);
}

// The width of a strip that leaves the fewest threads idle. Even, since with vectors of four two
// lanes share a byte of packed bits.
int choose_lanes(int vectors) {
  if (vectors <= kWarpSize) return vectors;
  const auto threads_per_row = [&](int lanes) {
    return double(ceil_div(vectors, lanes)) * kChannelThreads / (kChannelThreads / lanes);
  };
  int best = kWarpSize;
  for (int lanes = kWarpSize - 2; lanes >= kWarpSize / 2; lanes -= 2) {
    if (threads_per_row(lanes) < 0.97 * threads_per_row(best)) best = lanes;
  }
  return best;
}

void count_channel_slots(const Program& program, ChannelBlocks& blocks) {
  for (const Step& step : std::span(program.steps, program.step_count)) {
    const int first = step.slot / sizeof(float);
    const bool is_moments = step.opcode == Opcode::kChannelMoments;
    const int end = first + 1 + (is_moments || step.opcode == Opcode::kAffineByChannel);
    if (has(step.opcode, flag::kChannelSlot))
      blocks.value_count = std::max(blocks.value_count, end);
    if (has(step.opcode, flag::kSumsChannel)) blocks.sum_count = std::max(blocks.sum_count, end);
    if (is_moments) blocks.moments |= 1u << first;
  }
}

// In units of the time that one iteration of one block adds to a busy SM. Fitted on Hopper.
int64_t estimated_time(const ChannelBlocks& blocks, int resident, int sm_count) {
  // Parts 0 and 2 take about as long as three iterations. With fewer than three blocks an SM waits
  // for memory, and in those parts it waits for each instruction.
  constexpr int kSetUp = 3, kEnoughBlocks = 3, kEnoughInSetUp = 4, kSecondPass = 4;
  const int64_t per_sm = ceil_div<int64_t>(blocks.count(), sm_count),
                waves = ceil_div<int64_t>(blocks.count(), resident);
  return kSetUp * std::max(per_sm, kEnoughInSetUp * waves) +
         ceil_div(blocks.iterations, blocks.splits) * std::max(per_sm, kEnoughBlocks * waves) +
         (blocks.sum_count && blocks.splits > 1) * kSecondPass;
}

void divide_among_blocks(int vec_size, int resident, int sm_count, ChannelBlocks& best) {
  constexpr int kMostWaves = 3;
  const int vectors = best.row_length / vec_size;
  best.lanes = choose_lanes(vectors);
  best.strips = ceil_div(vectors, best.lanes);
  best.repeats = best.strips == 1 ? 1 : std::min(best.row_length, best.slab_length) / best.inner;
  int64_t least = INT64_MAX;
  ChannelBlocks own = best;
  for (own.slabs_per_block = 1; own.slabs_per_block * own.lanes <= kWarpSize;
       own.slabs_per_block *= 2) {
    own.rows = kChannelThreads / (own.slabs_per_block * own.lanes);
    const int64_t rows_per_iteration = own.rows * kChannelElements / vec_size;
    own.iterations = ceil_div<int64_t>(own.slab_length, rows_per_iteration * own.row_length);
    for (int waves = 0; waves <= kMostWaves; ++waves) {
      const int most = std::max(waves * resident / own.blocks_per_split(), 1);
      own.splits = ceil_div(own.iterations, ceil_div(own.iterations, most));
      const int64_t time = estimated_time(own, resident, sm_count);
      if (time < least) least = time, best = own;
    }
  }
}

}  // namespace

Plan plan_channels(const Problem& problem, const Program& program, const Context& context) {
  Plan plan;
  ChannelBlocks& blocks = plan.channels.emplace();
  count_channel_slots(program, blocks);
  blocks.descends = blocks.sum_count == 0;
  choose_run(problem, blocks);
  for (int k = 0; k < problem.operand_count; ++k) problem.lay_out(plan.operands[k].layout, k);
  plan.is_wide = false;
  plan.vec_size = blocks.slab_length % 8 == 4 ? 4 : choose_vec_size(problem, plan);

  // Parts 0 and 2 borrow the elements' slots.
  const int slot_bytes =
      std::max({program.slot_bytes, ceil_div(program.row_slot_bytes, kChannelElements), 1});
  plan.slots = {kChannelElements, slot_bytes, blocks.sum_count * kChannelsPerThread * 4};
  constexpr int kWarps = kChannelThreads / kWarpSize;
  // Part 2 borrows a table too.
  const int shared_bytes =
      kWarps * plan.slots.warp_bytes() + std::max(blocks.value_count, 1) * kChannelTableBytes;
  divide_among_blocks(plan.vec_size, resident_blocks(kWarps, shared_bytes, false, context),
                      context.sm_count, blocks);
  plan.iterations.count = ceil_div(blocks.iterations, blocks.splits);
  plan.grid = {blocks.count(), kChannelThreads, shared_bytes,
               /*overlaps_previous=*/true};

  // Shifted stores need neighbouring lanes to have neighbouring vectors.
  const bool are_neighbours = blocks.strips == 1 && std::has_single_bit<unsigned>(blocks.lanes);
  // With more bytes than this for each element, the warps keep memory busy without prefetching.
  constexpr int kMostPrefetchedBytes = 4;
  int bytes = 0;
  for (const Operand& operand : problem.all_operands())
    bytes += operand.is_per_row ? 0 : operand.width;
  const bool may_prefetch = plan.iterations.count > 1 && bytes <= kMostPrefetchedBytes;
  for (int k = 0; k < problem.operand_count; ++k) {
    const Operand& operand = problem.operands[k];
    OperandPlan& own = plan.operands[k];
    own.path = operand.is_per_row
                   ? Path::kPerRow
                   : choose_path(operand, own.layout, plan.vec_size, blocks.slab_length,
                                 are_neighbours ? blocks.slab_length : 0);
    own.is_invariant = false;
    // A thread prefetches its own next tile.
    const bool prefetches = may_prefetch && !operand.is_output && own.layout.rank() == 1 &&
                            own.layout[0].stride[0] == 1;
    own.prefetch_distance = prefetches ? blocks.iteration_stride(plan.vec_size) : 0;
  }
  return plan;
}

}  // namespace fastops::fuse
