#include "kernels/reduce/plan_columns.h"

#include <algorithm>
#include <numeric>

namespace fastops::reduce {
namespace {

// Threads across the rows, unless rows are few or blocks would be.
constexpr int kColumnDepth = 8;
constexpr int kAlignedColumnDepth = 16;

// Among this many blocks, a nearly empty one does not matter.
constexpr int kManyColumnBlocks = 16;

// One thread adds up this many others' sums faster than the block could share them out.
constexpr int kMaxCollectedRows = 16;

// Rows of fewer columns than this are narrow. Threads that go across them have little to add each.
constexpr int kNarrowColumns = 16;

// With this many outputs of narrow rows, threads do better to keep their own.
constexpr int kManyOutputsPerSm = 128;

// A moving sum of this many terms loads single elements from the L1 faster than it shifts vectors.
constexpr int kLongWindow = 20;

// Putting folded sums together takes a block longer than adding up a slab of this many elements.
constexpr int kMaxUnfoldedSlab = 4096;

// Narrow rows that follow each other are read `rows_per_load` at a time, which makes them whole
// vectors.
int rows_per_load_for(const Pass& pass) {
  const int64_t width = pass.inner.size;
  if (pass.vec_size == 1 || pass.reduced.rank() != 1 || pass.reduced[0].stride[kIn] != width)
    return 1;
  const int rows_per_load = pass.vec_size / std::gcd<int64_t>(width, pass.vec_size);
  const bool fills_block = pass.reduced[0].size * width >= kThreads * pass.vec_size;
  return rows_per_load * width <= kThreads * pass.vec_size / 2 && fills_block ? rows_per_load : 1;
}

// Such a call lasts as long as one thread does, however little of each line a block reads.
bool is_brief(const Input& input, const Pass& pass) {
  return input.may_split && pass.vec_size == 1 && input.layout.numel() <= input.small_elements / 4;
}

// How many of the `items` vectors of outputs a block takes, which leaves the rest of its threads to
// go across the `rows`.
int column_block_width(const Input& input, const Pass& pass, int64_t items, int64_t rows) {
  const ColumnsPlan& plan = std::get<ColumnsPlan>(pass.kernel);
  // A row takes longer to find among several dimensions.
  const int fewest_rows = is_brief(input, pass) && pass.reduced.rank() > 1 ? kBatch / 2 : kBatch;
  const int64_t deepest = floor_power_of_two(std::clamp<int64_t>(rows / fewest_rows, 1, kThreads));
  const bool rows_are_next = reduced_dims(input.layout) & 3;
  const bool is_narrow =
      plan.vectors < kThreads / kColumnDepth && plan.vectors * deepest >= kThreads && rows_are_next;
  if (plan.rows_per_load > 1 || (is_narrow && input.may_split)) return plan.vectors;

  const int64_t wave = wave_of(input);
  int width = kThreads / std::clamp<int64_t>(deepest / 2, 1,
                                             plan.aligned ? kAlignedColumnDepth : kColumnDepth);
  const auto blocks = [&] { return ceil_div<int64_t>(items, width); };

  // Narrower blocks fill the GPU with no second pass, if that is all it takes.
  const int narrowest = std::max<int>(input.may_split ? kVectorsPerLine : 1, kThreads / deepest);
  const bool is_short =
      !input.may_split || items * rows <= wave * kThreads * kBatch * kSecondPassBatches;
  while (width > narrowest && 2 * blocks() <= wave && (is_short || 4 * blocks() > wave)) width /= 2;

  // Wider blocks fit in one wave.
  if (rows > kThreads / width * kBatch && items <= wave * kThreads) {
    while (blocks() > wave) width *= 2;
  }

  // With few blocks to a row, the last must not be mostly empty.
  if (width == plan.vectors || blocks() > kManyColumnBlocks) return width;
  return ceil_div(items, std::max((items + width / 2) / width, ceil_div<int64_t>(items, kThreads)));
}

// The same for a brief call, which would rather have narrower blocks than a second pass.
int narrowed_for_one_pass(int width, int64_t rows) {
  const int64_t widest = kThreads * kBatch * kSecondPassBatches / rows;
  if (widest < 2 || widest >= width) return width;
  return floor_power_of_two(std::min<int64_t>(widest, kVectorsPerLine));
}

// Whether a thread should take one column, and not a vector of them.
bool prefers_single_columns(const Input& input, const Pass& pass, const ColumnsPlan& plan) {
  // Shifted loads are slow near the ends of a tensor, and an expanded one may be mostly ends.
  if (!plan.aligned && plan.rows_per_load == 1 && is_expanded(input.layout)) return true;
  const int64_t width = pass.inner.size, rows = pass.reduced.numel();
  const int64_t outputs = pass.kept.numel() * width;
  if (!input.may_split || rows < kLongBatch || outputs > kMaxCount) return false;
  if (plan.rows_per_load > 1) {
    return width < kNarrowColumns && width * rows <= kMaxUnfoldedSlab &&
           outputs >= kManyOutputsPerSm * input.sm_count;
  }
  // A long walk down half-empty vectors costs more than setting up a thread for each column.
  // So does one down short rows that overlap.
  if (2 * width <= pass.vec_size || (width < pass.vec_size && pass.reduced[0].stride[kIn] < width))
    return true;
  if (plan.aligned) return false;
  // Eight lanes are worth shifting, unless they slide along a long window, or a third of them are
  // empty and outputs abound.
  if (input.width == 2) {
    if (pass.reduced[0].stride[kIn] == 1 && pass.reduced[0].size >= kLongWindow) return true;
    return 3 * width < 2 * round_up<int64_t>(width, pass.vec_size) && rows >= 2 * kLongBatch &&
           outputs >= wave_of(input) * kThreads;
  }
  // Shifted vectors of a few elements gain only on long rows that come from DRAM, or by sharing the
  // work of finding a row.
  return pass.reduced.rank() == 1 &&
         (input.layout[1].stride[kIn] < width || width < 2 * kNarrowColumns);
}

// Single elements are so little to add that a thread should keep an output to itself, if those fill
// the GPU. Fewer will do if a warp's lie together, or if a block would have just one small slab.
bool has_outputs_to_spare(const Input& input, const Pass& pass) {
  const int64_t width = pass.inner.size, rows = pass.reduced.numel();
  const int64_t outputs = pass.kept.numel() * width, threads = wave_of(input) * kThreads;
  if (outputs >= threads) return true;
  const bool is_wide = width * pass.inner.stride[kIn] * input.width >= kLineBytes / 2;
  if (is_wide && 2 * outputs >= threads && rows <= kMaxBatches * kBatch) return true;
  return width > 1 && width < kNarrowColumns && rows >= kThreads / 2 && rows <= 2 * kThreads &&
         outputs >= kManyOutputsPerSm * input.sm_count;
}

}  // namespace

Pass plan_columns(const Input& input, int vec_size) {
  Pass pass = start_pass(input, /*has_inner_dim=*/input.layout[0].stride[kOut] != 0);
  ColumnsPlan& plan = pass.kernel.emplace<ColumnsPlan>();
  pass.vec_size = vec_size;
  if (!input.has_mask && (input.may_split || pass.inner.size < pass.vec_size)) {
    plan.rows_per_load = rows_per_load_for(pass);
    plan.leftover = pass.reduced.numel() % plan.rows_per_load * pass.inner.size;
  }
  plan.aligned = plan.rows_per_load > 1 ? starts_aligned(input, pass.vec_size, 2)
                                        : starts_aligned(input, pass.vec_size, 1) &&
                                              pass.inner.size % pass.vec_size == 0;
  if (pass.vec_size > 1 && !input.overrides.forbids(Kernel::kScalarColumns) &&
      prefers_single_columns(input, pass, plan))
    return plan_columns(input, 1);

  plan.vectors = ceil_div<int64_t>(pass.inner.size * plan.rows_per_load, pass.vec_size);
  const int64_t rows = pass.reduced.numel() / plan.rows_per_load;
  const int64_t items = pass.kept.numel() * plan.vectors;
  const bool keeps_outputs = pass.vec_size == 1 && has_outputs_to_spare(input, pass);
  plan.along = keeps_outputs ? kThreads : column_block_width(input, pass, items, rows);
  if (is_brief(input, pass)) plan.along = narrowed_for_one_pass(plan.along, rows);
  plan.across = std::min<int64_t>(kThreads / plan.along, rows);

  const int64_t blocks = ceil_div<int64_t>(items, plan.along);
  const int64_t batches = ceil_div<int64_t>(rows, plan.across * kBatch);
  // With so many outputs, partial sums cost more than a last wave that is part idle.
  const bool fills_gpu = keeps_outputs && blocks >= wave_of(input) && batches <= kMaxBatches;
  split(pass, rows, fills_gpu ? 1 : choose_splits(input, blocks, batches), plan.across);
  const bool reads_whole_rows = plan.along == plan.vectors && pass.reduced.rank() == 1 &&
                                pass.reduced[0].stride[kIn] == pass.inner.size;
  const bool reads_lines =
      reads_whole_rows || (plan.vectors >= kVectorsPerLine && starts_own_lines(input, 1));
  plan.has_long_batches = (pass.vec_size == 1 || (reads_lines && plan.aligned)) &&
                          !input.has_mask && pass.reduced.rank() == 1 &&
                          pass.share >= kLongBatch * plan.across;
  plan.combines_as_block = plan.rows_per_load > 1 || plan.across > kMaxCollectedRows;
  const int spare_threads = kThreads / (plan.along * pass.vec_size / plan.rows_per_load);
  plan.column_lanes = floor_power_of_two(
      std::clamp(std::min(spare_threads, plan.across * plan.rows_per_load), 1, kWarpSize));
  pass.grid.tiles = blocks * pass.splits;
  if (plan.across * plan.rows_per_load > 1) {
    pass.grid.shared_bytes = kThreads * pass.vec_size * input.sum_width;
  }
  return pass;
}

Pass plan_columns(const Input& input) {
  const Pass in_vectors = plan_columns(input, vec_size_of(input.layout, input.width));
  if (in_vectors.vec_size == 1 || input.overrides.forbids(Kernel::kScalarColumns))
    return in_vectors;
  const bool aligned = std::get<ColumnsPlan>(in_vectors.kernel).aligned;
  // Vectors that are shifted, or whose sums are scattered, need a larger call to pay. With many
  // outputs, a thread for each would take more than one wave.
  const bool is_plain = aligned && input.layout[0].stride[kOut] == 1;
  const int64_t small = input.small_elements;
  const int64_t outputs = in_vectors.kept.numel() * in_vectors.inner.size;
  // Shifted ones need a larger still if the walk down the rows is long.
  const bool walks_shifted = !aligned && in_vectors.reduced.numel() >= 2 * kLongBatch;
  const int64_t most = is_plain ? small / 2 : small * (walks_shifted ? 4 : 2);
  if (input.layout.numel() <= most && outputs <= small / 4) return plan_columns(input, 1);
  if (aligned || input.width < 4) return in_vectors;
  // Shifting a vector of two takes longer than loading them singly.
  if (in_vectors.splits == 1) {
    const bool is_folded = std::get<ColumnsPlan>(in_vectors.kernel).rows_per_load > 1;
    return input.width == 8 && input.may_split && !is_folded && outputs <= kMaxCount
               ? plan_columns(input, 1)
               : in_vectors;
  }
  // Single words fill whole lines too, and make enough blocks that there may be no second pass.
  const Pass in_words = plan_columns(input, 1);
  const bool fills_lines = std::get<ColumnsPlan>(in_words.kernel).along * input.width >= kLineBytes;
  return in_words.splits == 1 && fills_lines ? in_words : in_vectors;
}

}  // namespace fastops::reduce
