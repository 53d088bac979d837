#include <bit>
#include <numeric>

#include "kernels/fuse/plan/paths.h"

namespace fastops::fuse {
namespace {

bool keeps_channel(const Problem& problem, const Axis& axis) {
  for (int k = 0; k < problem.operand_count; ++k) {
    if (problem.operands[k].is_per_row && axis.stride[k] != 0) return false;
  }
  return true;
}

// The run with the most rows, if its slabs start on whole vectors.
void choose_run(const Problem& problem, ChannelBlocks& blocks) {
  const Axes& axes = problem.axes;
  blocks.first_axis = blocks.end_axis = axes.rank();
  double most = 0;
  for (int first = 0, end = 0; first < axes.rank(); first = ++end) {
    while (end < axes.rank() && keeps_channel(problem, axes[end])) ++end;
    const int64_t length = axes.numel(0, end), inner = axes.numel(0, first);
    // Shifted vectors lose to whole ones, unless those have too few rows to pay for a block.
    constexpr double kMostWorthShifted = 48;
    const double rows = double(length) / std::lcm(inner, 8);
    const double worth = length % 8 == 0   ? rows
                         : length % 4 == 0 ? rows / 2
                                           : std::min(rows / 10, kMostWorthShifted);
    if (end == first || worth <= most) continue;
    most = worth, blocks.first_axis = first, blocks.end_axis = end;
  }
  blocks.inner = axes.numel(0, blocks.first_axis);
  blocks.slab_length = axes.numel(0, blocks.end_axis);
  blocks.slab_count = problem.numel() / blocks.slab_length;
  blocks.row_length =
      std::min<int64_t>(std::lcm<int64_t>(blocks.inner, 8), round_up(blocks.slab_length, 8));
  int leading = 0;
  while (leading < blocks.first_axis && keeps_channel(problem, axes[leading])) ++leading;
  blocks.columns_per_channel = blocks.inner == 1 ? blocks.row_length : axes.numel(0, leading);
}

// The width of a strip that leaves the fewest threads idle. Even, since with vectors of four two
// lanes share a byte of packed bits. Where each column is a channel, a narrow strip is better: its
// block has fewer channels to set up, and the kernel fewer partial sums.
int choose_lanes(int vectors, bool prefers_narrow) {
  constexpr int kNarrowest = kLineBytes / kVectorBytes;
  if (vectors <= (prefers_narrow ? 2 * kNarrowest - 1 : kWarpSize)) return vectors;
  const auto threads_per_row = [&](int lanes) {
    return double(ceil_div(vectors, lanes)) * kChannelThreads / (kChannelThreads / lanes);
  };
  const int step = prefers_narrow ? 2 : -2, last = prefers_narrow ? kWarpSize : kWarpSize / 2;
  int best = prefers_narrow ? kNarrowest : kWarpSize;
  for (int even = best + step; even != last + step; even += step) {
    const int lanes = std::min(even, vectors);
    if (threads_per_row(lanes) < 0.97 * threads_per_row(best)) best = lanes;
  }
  return best;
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
         (blocks.memory.sum_count && blocks.splits > 1) * kSecondPass;
}

void divide_among_blocks(int vec_size, int resident, int sm_count, ChannelBlocks& best) {
  constexpr int kMostWaves = 3;
  const int vectors = best.row_length / vec_size;
  best.lanes = choose_lanes(vectors, best.columns_per_channel == 1 && best.inner % 8 == 0);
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
      own.splits = fewest_parts(own.iterations, most);
      const int64_t time = estimated_time(own, resident, sm_count);
      if (time < least) least = time, best = own;
    }
  }
}

int resident_blocks(const ChannelBlocks& blocks, const Context& context) {
  return fuse::resident_blocks(kChannelThreads / kWarpSize, blocks.memory.bytes, false, context);
}

// All but the operands' paths. The operands are contiguous for a multiple of `whole` elements.
Plan plan_blocks(const Problem& problem, const Program& program, const Context& context,
                 int whole) {
  Plan plan;
  ChannelBlocks& blocks = plan.channels.emplace(ChannelBlocks{{program, kChannelThreads}});
  blocks.descends = blocks.memory.sum_count == 0;
  choose_run(problem, blocks);
  for (int k = 0; k < problem.operand_count; ++k) problem.lay_out(plan.operands[k].layout, k);
  plan.is_wide = false;
  const bool needs_fours = blocks.slab_length % 8 == 4 || whole % 8 == 4;
  plan.vec_size = needs_fours ? 4 : choose_vec_size(problem, plan);
  plan.slots = blocks.memory.slots;
  divide_among_blocks(plan.vec_size, resident_blocks(blocks, context), context.sm_count, blocks);
  plan.iterations.count = ceil_div(blocks.iterations, blocks.splits);
  plan.grid = {blocks.count(), kChannelThreads, blocks.memory.bytes, /*overlaps_previous=*/true};
  return plan;
}

// With small maps in a small batch, each of many blocks ends after a few iterations. One loop over
// both is then faster, although every vector's address takes a division.
bool should_join_runs(const Problem& problem, const Plan& plan, const Context& context) {
  constexpr int kFewIterations = 6;
  const ChannelBlocks& blocks = *plan.channels;
  const auto is_bits = [](const Operand& x) { return x.width == 0; };
  return blocks.first_axis > 0 && keeps_channel(problem, problem.axes[0]) &&
         problem.axes[0].size % 4 == 0 && blocks.iterations <= kFewIterations &&
         blocks.count() > resident_blocks(blocks, context) &&
         std::ranges::none_of(problem.all_operands(), is_bits);
}

}  // namespace

Plan plan_channels(Problem& problem, const Program& program, const Context& context) {
  Plan plan = plan_blocks(problem, program, context, /*whole=*/8);
  if (should_join_runs(problem, plan, context)) {
    const int pixels = problem.axes[0].size;
    problem.axes.sort_by([&](const Axis& axis) { return !keeps_channel(problem, axis); });
    plan = plan_blocks(problem, program, context, pixels);
  }
  const ChannelBlocks& blocks = *plan.channels;

  // Shifted stores need neighbouring lanes to have neighbouring vectors.
  const bool are_neighbours = blocks.strips == 1 && std::has_single_bit<unsigned>(blocks.lanes);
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
