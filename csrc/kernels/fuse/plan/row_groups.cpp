#include "kernels/fuse/plan/row_groups.h"

#include <numeric>

#include "kernels/fuse/plan/problem.h"

namespace fastops::fuse {
namespace {

// An accumulator should take this many terms, unless the partial results are too few to matter.
constexpr int kMinIterations = 8;
constexpr int kFewPartials = 256 * 1024;

// Without accumulators, more iterations amortize starting a block, but the last wave of blocks then
// leaves more of the GPU idle.
constexpr int kMaxIterations = 2, kMinWaves = 4;

// Every warp of a long row runs the steps around its loops, which cost about as much as five tiles.
// So a row has as few warps as keep the GPU busy.
constexpr struct {
  int max_warps = 16;
  double min_waves = 0.55;
  // Once the GPU is about full, more waves even out the last one.
  double full_waves = 0.75, smooth_waves = 2;
  int min_tiles = 32, max_tiles = 128;  // Of a warp. The most bounds the error of a running sum.
} kLongRows;

// Into how many splits to divide `depth` iterations. Each split takes up `part` of the GPU.
int64_t choose_splits(int64_t depth, int64_t split_elements, double part) {
  // One wave of blocks is best if it nearly fills the GPU, and else several.
  constexpr double kEnoughOfGpu = 0.75;
  constexpr int kWaves = 4;
  const int64_t most =
      std::max({depth / kMinIterations, kFewPartials / split_elements, int64_t{1}});
  int64_t splits = 1 / part;
  if (splits * part < kEnoughOfGpu) splits = std::min<int64_t>(kWaves / part, most / 2);
  splits = std::clamp<int64_t>(splits, 1, std::min(most, depth));
  return fewest_parts(depth, splits);
}

int row_group_threads(int64_t row_length, const SlotMap& slots, bool is_whole, int block_bytes) {
  constexpr int kHalfWarp = kWarpSize / 2;
  const int64_t threads = ceil_div<int64_t>(row_length, slots.elements);
  if (threads <= kWarpSize) return ceil_power_of_two(threads);
  if (!is_whole) return kWarpSize;
  // Two rows of 768 take three warps, and not four. One half-warp must combine the others' results.
  const int halves = ceil_div<int>(threads, kHalfWarp);
  const bool may_pair = halves <= kHalfWarp && halves * slots.warp_bytes() <= block_bytes;
  return round_up<int>(threads, may_pair ? kHalfWarp : kWarpSize);
}

SlotMap row_slots(const Program& program) {
  return {kRowElements / (is_wide(program) ? 2 : 1), std::max(program.slot_bytes, 1),
          program.row_slot_bytes};
}

}  // namespace

int longest_row(const Program& program, int shared_bytes) {
  const SlotMap slots = row_slots(program);
  const int warps = std::min(max_resident_warps(is_wide(program)),
                             (shared_bytes - kWarpPartialsBytes) / slots.warp_bytes());
  return warps * kWarpSize * slots.elements;
}

RowGroups plan_row_groups(const Problem& problem, const Program& program, int shared_bytes,
                          const Context& context) {
  const SlotMap slots = row_slots(program);
  const int64_t kept = problem.axes.numel(0, problem.kept_rank);
  const int64_t depth = problem.axes.numel(problem.kept_rank, problem.axes.rank());
  int64_t length = problem.axes.numel(0, problem.row_rank);

  RowGroups groups{.slots = slots, .splits = 1, .accumulates = problem.accumulates()};
  // With fewer than three blocks on an SM, their barriers would leave it idle.
  const int block_bytes =
      std::min(shared_bytes, context.shared_bytes_per_sm / 3) - kWarpPartialsBytes;
  groups.threads = problem.has_rows
                       ? row_group_threads(length, slots, problem.has_whole_rows, block_bytes)
                       : kWarpSize;
  groups.per_block = std::max(warps_per_block(slots.warp_bytes()) * kWarpSize / groups.threads,
                              kWarpSize / groups.lanes());
  const int segment_length = groups.threads * slots.elements;
  const int64_t padded =
      problem.has_rows ? kept / length * round_up<int64_t>(length, segment_length) : kept;

  const int warps = groups.threads * groups.per_block / kWarpSize;
  const int used_bytes = warps * slots.warp_bytes() + kWarpPartialsBytes;
  const double resident = double(groups.per_block) * segment_length *
                          resident_blocks(warps, used_bytes, is_wide(program), context);
  int64_t rows_per_iteration = kept / length;
  if (groups.accumulates) {
    groups.splits = choose_splits(depth, kept, padded / resident);
    rows_per_iteration *= groups.splits;
  } else {
    const int64_t iterations =
        std::clamp<int64_t>(padded / resident / kMinWaves, 1, kMaxIterations);
    rows_per_iteration = ceil_div(rows_per_iteration, iterations);
  }
  if (!problem.has_rows) {
    // Each iteration must start on a whole vector, unless there is a single split.
    const int unit = 8 / std::gcd<int64_t>(kept, 8);
    if (groups.splits > 1)
      groups.splits = unit > depth ? 1 : std::max(groups.splits / unit, 1) * unit;
    length = kept * groups.splits;
    rows_per_iteration = 1;
  }
  groups.row_length = length;
  groups.segments_per_row = ceil_div<int64_t>(length, segment_length);
  groups.count = rows_per_iteration * groups.segments_per_row;
  groups.iterations = ceil_div<int64_t>(problem.numel(), groups.iteration_stride());
  return groups;
}

RowGroups plan_long_row_groups(const Problem& problem, const Program& program, int shared_bytes,
                               const Context& context) {
  const SlotMap slots = row_slots(program);
  const int length = problem.axes.numel(0, problem.row_rank), rows = problem.numel() / length;
  const int tile = kWarpSize * slots.elements, tiles = ceil_div(length, tile);
  const int64_t resident = max_resident_warps(/*is_wide=*/false) * context.sm_count;
  const int most_warps =
      std::min({longest_row(program, shared_bytes) / tile, tiles, kLongRows.max_warps});
  int warps = 1;
  const auto wants_more = [&] {
    const double waves = double(rows) * warps / resident;
    const bool is_uneven = waves > kLongRows.full_waves && waves < kLongRows.smooth_waves;
    return waves < kLongRows.min_waves || tiles > kLongRows.max_tiles * warps ||
           (is_uneven && tiles >= 2 * warps * kLongRows.min_tiles);
  };
  while (2 * warps <= most_warps && wants_more()) warps *= 2;
  return {.slots = slots,
          .row_length = length,
          .threads = warps * kWarpSize,
          .per_block = std::max(warps_per_block(slots.warp_bytes()) / warps, 1),
          .segments_per_row = 1,
          .count = rows,
          .iterations = 1,
          .splits = 1};
}

}  // namespace fastops::fuse
