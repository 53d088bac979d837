// Plans the columns kernel: a block's threads along the columns and across the rows.
#include <algorithm>
#include <numeric>

#include "kernels/reduce/pass.h"

namespace fastops::reduce {
namespace {

// Narrow rows that follow each other are loaded several at a time, as whole vectors [1.09].
int rows_per_load_for(const Pass& pass) {
  const int64_t width = pass.inner.size;
  if (pass.reduced.rank() != 1 || pass.reduced[0].stride[kIn] != width) return 1;
  const int rows = pass.vec_size / std::gcd<int64_t>(width, pass.vec_size);
  const bool fills_block = pass.reduced[0].size * width >= kThreads * pass.vec_size;
  return rows * width <= kThreads * pass.vec_size / 2 && fills_block ? rows : 1;
}

// How many of the `items` vectors of outputs a block takes, which leaves the rest of its threads to
// go across the `rows`. A thread should have `fewest_rows` or more.
int block_width(const Input& input, const ColumnsPlan& plan, int64_t items, int64_t rows,
                int fewest_rows) {
  const int64_t deepest = floor_power_of_two(std::clamp<int64_t>(rows / fewest_rows, 1, kThreads));
  const bool rows_are_next = reduced_dims(input.layout) & 3;
  const bool is_narrow = plan.vectors < kThreads / kColumns.depth &&
                         plan.vectors * deepest >= kThreads && rows_are_next;
  if (plan.rows_per_load > 1 || (is_narrow && input.may_split)) return plan.vectors;

  const int64_t wave = input.wave();
  int width =
      kThreads /
      std::clamp<int64_t>(deepest / 2, 1, plan.aligned ? kColumns.aligned_depth : kColumns.depth);
  const auto blocks = [&] { return ceil_div<int64_t>(items, width); };

  // Narrower blocks fill the GPU with no second pass, if that is all it takes [1.04].
  const int narrowest = std::max<int>(input.may_split ? kVectorsPerLine : 1, kThreads / deepest);
  const bool is_short =
      !input.may_split || items * rows <= wave * kThreads * kBatch * kTwoPasses.cost_in_batches;
  while (width > narrowest && 2 * blocks() <= wave && (is_short || 4 * blocks() > wave)) width /= 2;

  // Wider blocks fit in one wave [1.07].
  if (rows > kThreads / width * kBatch && items <= wave * kThreads) {
    while (blocks() > wave) width *= 2;
  }

  // With few blocks to a row, the last must not be mostly empty.
  if (width == plan.vectors || blocks() > kColumns.many_blocks) return width;
  return ceil_div(items, std::max((items + width / 2) / width, ceil_div<int64_t>(items, kThreads)));
}

// The same for scalar loads.
int scalar_block_width(const Input& input, const Pass& pass, const ColumnsPlan& plan, int64_t items,
                       int64_t rows) {
  // A scalar is so little work that a thread should have an output to itself, if they fill the GPU.
  if (items >= input.wave() * kThreads) return kThreads;
  if (!input.may_split || !input.is_small(kSmall.brief)) {
    return block_width(input, plan, items, rows, kBatch);
  }
  // A row takes longer to find among several dimensions, so a thread then takes fewer [1.09].
  const int width =
      block_width(input, plan, items, rows, pass.reduced.rank() > 1 ? kBatch / 2 : kBatch);
  const int64_t unsplit = kThreads * kBatch * kTwoPasses.cost_in_batches / rows;
  if (unsplit < 2 || unsplit >= width) return width;
  return floor_power_of_two(std::min<int64_t>(unsplit, kVectorsPerLine));
}

}  // namespace

Pass plan_columns(const Input& input, int vec_size) {
  Pass pass = start_pass(input, /*has_inner_dim=*/!input.reduces_rows());
  ColumnsPlan& plan = pass.kernel.emplace<ColumnsPlan>();
  pass.vec_size = vec_size;
  const int64_t width = pass.inner.size;
  if (!input.has_mask && (input.may_split || width < vec_size)) {
    plan.rows_per_load = rows_per_load_for(pass);
    plan.leftover = pass.reduced.numel() % plan.rows_per_load * width;
  }
  plan.aligned = plan.rows_per_load > 1 ? input.starts_aligned(vec_size, 2)
                                        : vec_size == 1 || input.has_whole_vectors();
  plan.vectors = ceil_div<int64_t>(width * plan.rows_per_load, vec_size);
  const int64_t rows = pass.reduced.numel() / plan.rows_per_load;
  const int64_t items = pass.kept.numel() * plan.vectors;
  plan.along = vec_size == 1 ? scalar_block_width(input, pass, plan, items, rows)
                             : block_width(input, plan, items, rows, kBatch);
  plan.across = std::min<int64_t>(kThreads / plan.along, rows);

  const int64_t blocks = ceil_div<int64_t>(items, plan.along);
  const int64_t batches = ceil_div<int64_t>(rows, plan.across * kBatch);
  // With a wave of scalar outputs, partial results cost more than a last wave that is part idle.
  const bool fills_gpu = vec_size == 1 && items >= input.wave() * kThreads;
  const bool is_whole = fills_gpu && batches <= kTwoPasses.max_batches;
  split(pass, rows, is_whole ? 1 : choose_splits(input, blocks, batches), plan.across);
  pass.grid.tiles = blocks * pass.splits;

  // Long batches bypass the L1 [1.07], so each line must be read whole at once.
  const bool reads_whole_rows = plan.along == plan.vectors && pass.reduced.rank() == 1 &&
                                pass.reduced[0].stride[kIn] == width;
  const bool reads_lines =
      reads_whole_rows || (plan.vectors >= kVectorsPerLine && input.rows_start_lines());
  plan.has_long_batches = (vec_size == 1 || (reads_lines && plan.aligned)) && !input.has_mask &&
                          pass.reduced.rank() == 1 && pass.share >= kLongBatch * plan.across;

  const int block_rows = plan.across * plan.rows_per_load;
  plan.combines_as_block = plan.rows_per_load > 1 || plan.across > kColumns.max_serial_rows;
  const int spare_threads = kThreads / (plan.along * vec_size / plan.rows_per_load);
  plan.column_lanes =
      floor_power_of_two(std::clamp(std::min(spare_threads, block_rows), 1, kWarpSize));
  if (block_rows > 1) pass.grid.shared_bytes = kThreads * vec_size * input.functor.value_width;
  return pass;
}

}  // namespace fastops::reduce
