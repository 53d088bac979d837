#include "kernels/reduce/plan_pass.h"

#include <algorithm>

#include "kernels/reduce/plan_columns.h"
#include "kernels/reduce/plan_flat_run.h"

namespace fastops::reduce {
namespace {

constexpr int kDirectThreads = 128;

// Direct: with more lines in each of a warp's loads, the L1 is the limit.
constexpr int kMaxGatheredLines = 4;

// Rows: with so little work per thread, the last wave of blocks is too short to matter.
constexpr int kRowBatches = 4;

// Rows: threads that fill an SM well enough when the whole problem is a single wave.
constexpr int kBusyThreads = 256;

// Rows: a thread waits for each segment in turn, so a small call should give it no more.
constexpr int kMaxSmallCallSegments = 2;

// Rows: fewer neighbouring threads would read less than 64 bytes at a time.
constexpr int kMinRowThreads = 4;

// Rows: a misaligned one of up to this many elements is mostly edges.
constexpr int kMaxEdgyRowElements = 12;

// Whether a warp that takes neighbours in this order loads each term from only a few lines.
bool gathers_closely(const Layout& kept, int width) {
  return units_touched(kept, kIn, width, kWarpSize, kLineBytes) <= kMaxGatheredLines;
}

// Whether the outputs fill the GPU, and can be taken in their own order.
bool suits_output_order(const Input& input, Layout kept) {
  if (kept.numel() < input.small_elements / kLongBatch) return false;
  kept.simplify(kOut);
  return gathers_closely(kept, input.width);
}

// Neighbouring threads should store together, unless they would then load far apart.
bool stores_in_order(const Input& input, const Layout& kept, int64_t terms) {
  if (kept.rank() < 2) return false;
  if (is_expanded(kept) || kept[0].stride[kIn] * kept[0].stride[kOut] == 1) return true;
  // While the cache holds the input, a few scattered loads cost less than one scattered store.
  const bool has_cheap_loads = terms <= kBatch && kept.numel() <= input.small_elements / kBatch;
  return suits_output_order(input, kept) ||
         (has_cheap_loads &&
          units_touched(kept, kOut, input.width, kWarpSize, kSectorBytes) >= kWarpSize / 2);
}

bool fits_direct(const Layout& layout, const Layout& kept, const Layout& reduced) {
  return reduced.rank() <= 1 && kept.rank() <= kDirectMaxRank &&
         reduced.numel() <= kDirectMaxTerms &&
         std::max({layout.extent(kIn), layout.extent(kMask), layout.extent(kOut)}) <= kMaxCount;
}

std::optional<Pass> plan_direct(const Input& input) {
  Pass pass = start_pass(input, /*has_inner_dim=*/false);
  // No other kernel takes a sum of no terms.
  const bool is_forbidden = input.overrides.forbids(Kernel::kDirect) && input.layout.numel() > 0;
  if (is_forbidden || !fits_direct(input.layout, pass.kept, pass.reduced)) return std::nullopt;
  const int64_t terms = pass.reduced.numel(), outputs = pass.kept.numel();
  if (stores_in_order(input, pass.kept, terms)) pass.kept.simplify(kOut);
  const bool is_close = gathers_closely(pass.kept, input.width);
  // A large call needs more loads in flight than one output has terms. Scattered ones would push
  // each other out of the L1.
  const int batch = terms <= kBatch ? kBatch : kLongBatch;
  const bool is_large = 2 * outputs * batch > 3 * input.small_elements && input.may_split;
  const bool is_unrolled = is_large && is_close && terms <= batch && !input.has_mask;
  const int unroll = is_unrolled ? kDirectMaxTerms / batch : 1;
  pass.kernel = DirectPlan{is_unrolled || terms <= kBatch ? batch : kDirectMaxTerms, unroll};
  // An L1 serves scattered loads a line at a time, so a few warps should each have an SM.
  const bool spreads = !is_close && terms > kBatch && outputs <= kWarpSize * input.sm_count;
  const int threads = spreads ? kWarpSize : kDirectThreads;
  pass.grid = {ceil_div<int64_t>(outputs, threads * unroll), threads};
  return pass;
}

// A moving sum reads from the L1, so setting threads up is most of its work. It takes no more of
// them than fill the GPU.
int64_t threads_per_window(const Input& input, int64_t windows, int64_t vectors) {
  constexpr int kMaxVectors = 80;  // For each thread.
  const int64_t to_fill_gpu = ceil_div<int64_t>(2 * kBusyThreads * input.sm_count, windows);
  return ceil_power_of_two(std::max(to_fill_gpu, ceil_div<int64_t>(vectors, kMaxVectors)));
}

Pass plan_rows(const Input& input) {
  Pass pass = start_pass(input);
  RowsPlan& plan = pass.kernel.emplace<RowsPlan>();
  plan.aligned = starts_aligned(input, pass.vec_size, 1) && pass.inner.size % pass.vec_size == 0;
  plan.vectors = std::max<int64_t>(pass.inner.size / pass.vec_size, 1);
  const int64_t outputs = pass.kept.numel();
  const int64_t segments = pass.reduced.numel();
  const int64_t vectors = segments * plan.vectors;

  // A small problem gives each thread less, to use more of the GPU. So do short segments with
  // edges, since a thread waits for each in turn.
  const bool waits_often = !plan.aligned && segments > 1 && plan.vectors < kBatch;
  const int busy_threads = kBusyThreads * (waits_often ? 2 : 1);
  const int64_t per_thread = std::clamp<int64_t>(
      outputs * vectors / (input.sm_count * busy_threads), 1, kBatch * kRowBatches);
  const auto threads_for = [&](int64_t count) {
    return std::min<int64_t>(ceil_power_of_two(ceil_div(count, per_thread + per_thread / 4)),
                             kThreads);
  };
  // Windows that slide by one element share their lines, however few threads read each.
  const bool slides = input.layout.rank() > 1 && input.layout[1].stride[kIn] == 1;
  const int64_t fewest = std::clamp<int64_t>(
      plan.vectors / (kBatch - 1), std::min<int64_t>(plan.vectors, 2), slides ? 2 : kMinRowThreads);
  plan.along = std::max(threads_for(plan.vectors), floor_power_of_two(fewest));
  if (slides && segments == 1) {
    plan.along = std::min<int64_t>(plan.along, threads_per_window(input, outputs, plan.vectors));
  }
  plan.across =
      std::clamp<int64_t>(threads_for(vectors) / plan.along, 1, floor_power_of_two(segments));
  // In a tiny call, no thread should wait for one edge after another.
  if (!plan.aligned && segments > 1 && input.layout.numel() <= kTinyElements) {
    plan.along = std::max(plan.along, pass.vec_size);
    plan.across = std::min<int64_t>(
        {threads_for(vectors), kThreads / plan.along, ceil_power_of_two(segments)});
  }

  plan.has_long_batches =
      pass.vec_size == 1 || (plan.along >= kVectorsPerLine && starts_own_lines(input, 1));

  const int64_t batches = ceil_div<int64_t>(vectors, plan.along * plan.across * kBatch);
  const int64_t splits = choose_splits(input, outputs, batches);
  // Segments are cut into stretches only where there are too few to share out whole.
  const int64_t stretches =
      segments >= splits * plan.across ? 1 : ceil_div(splits * plan.across, segments);
  plan.stretch_vectors = round_up<int64_t>(ceil_div(plan.vectors, stretches), plan.along);
  split(pass, segments * ceil_div<int64_t>(plan.vectors, plan.stretch_vectors), splits,
        plan.across);
  pass.grid.tiles = ceil_div<int64_t>(outputs * pass.splits, kThreads / (plan.along * plan.across));
  pass.grid.shared_bytes = kThreads / kWarpSize * input.sum_width;
  return pass;
}

std::optional<Pass> plan_forced(const Input& input) {
  const KernelOverrides overrides = input.overrides;
  const bool sums_rows = input.layout[0].stride[kOut] == 0;
  if (overrides.forces(Kernel::kDirect)) return plan_direct(input);
  if (overrides.forces(Kernel::kRows) && sums_rows) return plan_rows(input);
  if (overrides.forces(Kernel::kColumns) && !sums_rows) return plan_columns(input);
  if (overrides.forces(Kernel::kScalarColumns) && input.layout.numel() <= kMaxCount &&
      input.layout.numel() > 0)
    return plan_columns(input, 1);
  const std::optional<Pass> flat_run = plan_flat_run(input);
  const auto is_forced = [&](const auto& plan) { return overrides.forces(plan.kKernel); };
  return flat_run && std::visit(is_forced, flat_run->kernel) ? flat_run : std::nullopt;
}

}  // namespace

bool prefers_direct(const Input& input) {
  const Layout& layout = input.layout;
  const bool is_large = layout.numel() >= input.small_elements && input.may_split;
  if (!is_large || input.has_mask || is_expanded(layout) ||
      input.overrides.forbids(Kernel::kDirect))
    return false;
  const Layout kept = layout.select(~reduced_dims(layout));
  const Layout reduced = layout.select(reduced_dims(layout));
  const int64_t terms = reduced.numel();
  // Single 16-bit elements take the most instructions for each byte.
  const bool is_narrow = input.width == 2;
  if (kept.rank() == 0 || (is_narrow && terms > kLongBatch)) return false;
  if (!fits_direct(layout, kept, reduced) || !suits_output_order(input, kept)) return false;
  const Dim& inner = layout[0];
  if (inner.stride[kIn] != 1) return true;

  // Whole vectors of outputs are best, if they have many elements or are also stored whole.
  const int vec_size = kVectorBytes / input.width;
  const bool has_whole_vectors = inner.size % vec_size == 0 && starts_aligned(input, vec_size, 1);
  if (has_whole_vectors && inner.stride[kOut] != 0) return !is_narrow && inner.stride[kOut] != 1;

  // The other kernels take outputs in the input's order.
  const bool stores_runs =
      kept[0].stride[kOut] == 1 && (kept.rank() == 1 || kept[1].stride[kOut] == kept[0].size ||
                                    kept[0].size * input.width >= kSectorBytes);
  if (!stores_runs) return true;

  // Staging pays for short rows, but not for slabs.
  const bool is_flat_run = plan_flat_run(input).has_value();
  if (inner.stride[kOut] == 0) return !is_flat_run;
  if (is_flat_run || !is_narrow) return true;

  // Shifting many elements pays if they are stored whole, or are loaded often and from the cache.
  const bool stores_vectors = inner.size % vec_size == 0 || kept.rank() == 1;
  const bool loads_often =
      terms > kBatch && layout[1].stride[kIn] < inner.size && inner.size >= 2 * vec_size;
  return !stores_vectors && !loads_often;
}

Pass plan_pass(const Input& input) {
  if (input.overrides.forced && input.layout.numel() > 0) {
    if (const auto pass = plan_forced(input)) return *pass;
  }
  if (prefers_direct(input)) return *plan_direct(input);
  const Layout& layout = input.layout;
  const std::optional<Pass> flat_run = plan_flat_run(input);
  // Slabs are summed by single elements too, and only save on loads.
  const bool has_slabs = flat_run && std::holds_alternative<SlabsPlan>(flat_run->kernel);
  // A warp's threads would each load lines of their own, again and again.
  const bool has_spread_terms = layout[0].stride[kOut] == 0 && layout[0].stride[kIn] > 1 &&
                                layout[0].size * layout[0].stride[kIn] * input.width > kLineBytes;
  const int64_t most_direct =
      has_spread_terms ? input.small_elements / 4 : input.small_elements * (has_slabs ? 8 : 2);
  // With many such terms, only float32 measures faster in a thread than in a group of them.
  const bool shares_terms = has_spread_terms && layout[0].size > kLongBatch && input.width != 4;
  if (layout.numel() <= std::max<int64_t>(most_direct, kTinyElements) && !shares_terms) {
    if (const auto pass = plan_direct(input)) return *pass;
  }
  if (flat_run) return *flat_run;
  if (layout[0].stride[kOut] != 0) {
    const Pass columns = plan_columns(input);
    // For single elements, direct has less to set up.
    return columns.vec_size == 1 ? plan_direct(input).value_or(columns) : columns;
  }
  const Pass rows = plan_rows(input);
  const RowsPlan& reading = std::get<RowsPlan>(rows.kernel);
  const int vec_size = kVectorBytes / input.width;
  // The rows kernel would find little but edges in such a row.
  const int longest = std::max(2 * vec_size - 1, reading.aligned ? 0 : kMaxEdgyRowElements);
  if (layout[0].size <= longest && (layout[0].size != vec_size || !reading.aligned) &&
      !has_spread_terms) {
    if (const auto pass = plan_direct(input)) return *pass;
  }
  const int64_t threads_across = reading.across * rows.splits;
  const bool suits_small_call =
      layout[0].size >= vec_size && rows.reduced.numel() <= kMaxSmallCallSegments * threads_across;
  const bool is_small = layout.numel() > 0 && layout.numel() <= input.small_elements;
  return is_small && !suits_small_call && !input.overrides.forbids(Kernel::kScalarColumns)
             ? plan_columns(input, 1)
             : rows;
}

}  // namespace fastops::reduce
