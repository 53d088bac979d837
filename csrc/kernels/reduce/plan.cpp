#include "kernels/reduce/plan.h"

#include <numeric>
#include <sstream>

#include "kernels/reduce/plan_pass.h"

namespace fastops::reduce {
namespace {

// More than any GPU holds, so only an expanded view gets here. Keeps every grid under 2^30 blocks.
constexpr int64_t kMaxElements = int64_t{1} << 37;

// An inner dimension shorter than this is no run for DRAM by itself.
constexpr int kNarrowBytes = 512;

// A first pass that leaves some dimensions to the second must shrink the data at least this much.
constexpr int kMinShrink = 16;

// With fewer terms per output, scattered stores take a good part of the time.
constexpr int kMaxScatteredTerms = 64;

// Neighbours in the output that are at most this many sums apart are stored by one warp.
constexpr int kMaxUnscatteredDistance = 16;

// Stores at most this many sums apart still fill a good part of each sector.
constexpr int kMaxInterleavedSums = 3;

// Below this, another launch costs more than a better order saves.
constexpr int kMinReorderedElementsPerSm = 16 * 1024;
constexpr int kMinReorderedOutputsPerSm = 2 * 1024;  // Unless there are so many scattered stores.

// A small call takes as long as one thread does, and a thread with single elements has less to do.
constexpr int kSmallElementsPerSm = 8 * 1024;
constexpr int kBusyOutputsPerSm = 4;

// Terms of one output that a single block adds up in negligible time.
constexpr int kMaxDeferredTerms = 4096;

// Beside a first pass over more than this, a slow second one counts for little.
constexpr int64_t kLongCallBytesPerSm = 256 * 1024;

// With fewer folded rows than this, their partial sums cost more than shifted loads.
constexpr int kMinFoldedRows = 32;

// Folding on to whole cache lines stops at this width, past which the partial sums would grow.
constexpr int kMaxLineFoldedVectorsPerSm = 1024;

// With a narrow inner dimension, the kernels are fast only for a single reduced one. So the first
// pass takes the largest and leaves the others, whose bit set this returns, to the second.
unsigned deferred_dims(const Layout& layout, int width) {
  const unsigned reduced = reduced_dims(layout);
  if (layout[0].size * width >= kNarrowBytes) return 0;
  int largest = -1;
  for (int d = 0; d < layout.rank(); ++d) {
    if (reduced >> d & 1 && (largest < 0 || layout[d].size > layout[largest].size)) largest = d;
  }
  if (largest < 0 || layout[largest].size < kMinShrink) return 0;
  const unsigned deferred = reduced & ~(1u << largest);
  // The second pass cannot split, so it must not be left with long sums.
  const bool fits = layout.select(deferred).numel() <= kMaxDeferredTerms &&
                    layout.numel() / layout[largest].size <= kMaxCount;
  return fits ? deferred : 0;
}

// Adjacent rows that are not whole vectors can be read several at a time, as the aligned rows of a
// wider matrix. That is free where a second pass runs anyway, to add the parts of such a row.
int rows_to_merge(const Input& input, const Pass& unfolded) {
  const Layout& layout = input.layout;
  const auto* columns = std::get_if<ColumnsPlan>(&unfolded.kernel);
  if (!columns || unfolded.vec_size == 1 || columns->rows_per_load > 1 || input.has_mask ||
      reduced_dims(layout) != 2 || layout[1].stride[kIn] != layout[0].size) {
    return 1;
  }
  const int64_t width = layout[0].size, rows = layout[1].size;
  const auto fold_to = [&](int bytes) {
    const int elements = bytes / input.width;
    const int rows_per_load = elements / std::gcd<int64_t>(width, elements);
    return starts_aligned(input, elements, 2) && rows >= kMinFoldedRows * rows_per_load
               ? rows_per_load
               : 0;
  };
  const int to_lines = fold_to(kLineBytes);
  if (to_lines && to_lines * columns->vectors <= kMaxLineFoldedVectorsPerSm * input.sm_count) {
    return to_lines;
  }
  return std::max(fold_to(kVectorBytes), 1);
}

// Whether a warp that stores sums in the input's order writes parts of many lines.
bool scatters(const Layout& kept, int width) {
  const bool starts_short = kept[0].stride[kOut] == 1 && kept[0].size * width < kSectorBytes &&
                            kept[1].stride[kOut] * width >= kLineBytes;
  const Layout rest = kept.select(starts_short ? ~1u : ~0u);
  return rest.select((1u << rest.fastest_dim(kOut)) - 1).numel() > kMaxUnscatteredDistance;
}

Input first_input(const Problem& problem, const Layout& walked, const Context& context) {
  return {walked,
          problem.in,
          width_of(problem.in_dtype),
          problem.sum_width(),
          context.sm_count,
          context.overrides,
          kSmallElementsPerSm * context.sm_count,
          /*may_split=*/true,
          problem.has_mask};
}

// The first pass leaves the `deferred` dimensions, a bit set, and reads `rows_per_load` rows as
// one.
Plan plan_two_passes(const Problem& problem, const Context& context, unsigned deferred,
                     int rows_per_load) {
  const Layout& layout = problem.layout;
  // Partial sums are dense, in the input's order, with the splits as their slowest dimension.
  Layout to_partials, from_partials;
  int64_t sums = 1;
  const auto keep = [&](Dim dim) {
    from_partials.append({dim.size, {dim.stride[kOut], sums}});
    dim.stride[kOut] = sums;
    sums *= dim.size;
    to_partials.append(dim);
  };
  for (int d = 0; d < layout.rank(); ++d) {
    const Dim& dim = layout[d];
    if (dim.stride[kOut] != 0 || deferred >> d & 1) {
      keep(dim);
    } else if (rows_per_load > 1) {
      keep({rows_per_load, {0, dim.stride[kIn]}});
      to_partials.append({dim.size / rows_per_load, {0, dim.stride[kIn] * rows_per_load}});
    } else {
      to_partials.append(dim);
    }
  }
  Input first = first_input(problem, to_partials, context);
  if (rows_per_load > 1) first.small_elements = 0;  // Only vectors take what folding leaves over.
  Plan plan{plan_pass(first)};
  if (rows_per_load > 1) {
    std::get<ColumnsPlan>(plan.first.kernel).leftover =
        layout[1].size % rows_per_load * layout[0].size;
  }
  plan.first.split_stride = sums;
  plan.partials = sums * plan.first.splits;
  from_partials.append({plan.first.splits, {0, sums}});
  from_partials.simplify(kIn);
  // Sums with a count beside them have kernels for whole vectors only: see kMinVecSize.
  const int64_t small_partials =
      problem.has_mask ? 0 : first_input(problem, layout, context).small_elements;
  plan.second = plan_pass({from_partials,
                           nullptr,
                           problem.sum_width(),
                           problem.sum_width(),
                           context.sm_count,
                           {.forbidden = context.overrides.forbidden},
                           small_partials,
                           /*may_split=*/false});
  plan.second->grid.overlaps_previous = true;
  return plan;
}

// Splits multiply the deferred terms. If those then lie in several dimensions, the second pass
// takes them singly. Summing whole rows in the first is then better, unless they are very short.
bool leaves_too_much(const Plan& plan, const Input& whole) {
  const Layout& terms = plan.second->reduced;
  const Dim& inner = whole.layout[0];
  if (terms.rank() < 2 || terms.numel() <= kMaxDeferredTerms || inner.stride[kOut] != 0)
    return false;
  const bool is_long_call =
      whole.layout.numel() * whole.width > kLongCallBytesPerSm * whole.sm_count;
  return inner.size * whole.width >= (is_long_call ? kLineBytes : kLineBytes / 2);
}

const char* kernel_name(const Pass& pass) {
  return std::visit([](const auto& kernel) { return name_of(kernel.kKernel); }, pass.kernel);
}

// Every kernel is described in the terms of the general ones.
Reading reading_of(const DirectPlan&) { return {.aligned = true, .along = 1, .across = 1}; }
Reading reading_of(const ShortRowsPlan&) { return {.aligned = true, .along = 1, .across = 1}; }
Reading reading_of(const WarpRowsPlan& plan) {
  return {.aligned = true, .along = plan.row_vectors, .across = 1};
}
Reading reading_of(const SlabsPlan& plan) {
  return {.aligned = true, .along = 1, .across = plan.across};
}
Reading reading_of(const Reading& reading) { return reading; }

}  // namespace

bool can_plan(const Problem& problem) {
  const Layout& layout = problem.layout;
  const unsigned reduced = reduced_dims(layout);
  const int64_t vectors = layout[0].size / vec_size_of(layout, width_of(problem.in_dtype)) + 2;
  const int64_t outer_terms = layout.select(reduced & ~1u).numel();
  const int64_t outer_outputs = layout.select(~reduced & ~1u).numel();
  return layout.rank() < kMaxRank && outer_terms * (reduced & 1 ? vectors : 1) <= kMaxCount &&
         outer_outputs * (reduced & 1 ? 1 : vectors) <= kMaxCount && layout.numel() <= kMaxElements;
}

bool prefers_input_order(const Problem& problem, const Context& context) {
  const int sm_count = context.sm_count;
  const Layout& layout = problem.layout;
  const int64_t numel = layout.numel();
  const int64_t least_outputs = int64_t{sm_count} * kMinReorderedOutputsPerSm;
  if (problem.has_mask || numel < least_outputs) return false;
  const int64_t least = int64_t{sm_count} * kMinReorderedElementsPerSm;
  const Layout kept = layout.select(~reduced_dims(layout));
  // Summing an expanded input only once saves more, and so pays sooner.
  if (kept.rank() > 0 && is_expanded(kept)) return numel >= least / 2;
  if (kept.rank() < 2 || prefers_direct(first_input(problem, layout, context))) return false;
  if (scatters(kept, width_of(problem.out_dtype)) && numel / kept.numel() < kMaxScatteredTerms) {
    const bool stores_singly = kept[0].stride[kOut] > kMaxInterleavedSums;
    return numel >= least || (stores_singly && kept.numel() >= least_outputs);
  }
  const int64_t run_bytes = kept[0].size * width_of(problem.in_dtype);
  const bool cuts_runs = kept[0].stride[kIn] == 1 && kept[1].stride[kIn] == kept[0].size &&
                         run_bytes < kNarrowBytes && run_bytes % kVectorBytes != 0;
  return cuts_runs && numel >= least;
}

Plan make_plan(const Problem& problem, const Context& context) {
  const Layout& layout = problem.layout;
  const Input whole = first_input(problem, layout, context);
  const int sm_count = context.sm_count;
  const int64_t small_elements = whole.small_elements;
  // A small call needs no second pass to keep the GPU busy, if it has the outputs for that.
  const bool has_many_outputs =
      layout.select(~reduced_dims(layout)).numel() >= kBusyOutputsPerSm * sm_count;
  const bool affords_second_pass =
      layout.numel() >
      std::max<int64_t>(kTinyElements, small_elements / (has_many_outputs ? 1 : 4));
  const unsigned deferred =
      affords_second_pass ? deferred_dims(layout, width_of(problem.in_dtype)) : 0;
  if (deferred) {
    const Plan plan = plan_two_passes(problem, context, deferred, /*rows_per_load=*/1);
    if (!leaves_too_much(plan, whole)) return plan;
  }
  const Pass only = plan_pass(whole);
  if (only.splits == 1) return {only};
  return plan_two_passes(problem, context, /*deferred=*/0, rows_to_merge(whole, only));
}

const char* kernel_name(const Plan& plan) { return kernel_name(plan.first); }

std::string describe(const Plan& plan) {
  const Pass& pass = plan.first;
  const Reading reading = std::visit([](const auto& k) { return reading_of(k); }, pass.kernel);
  std::ostringstream text;
  text << "inner=" << pass.inner.size << " lanes=" << pass.vec_size
       << " aligned=" << reading.aligned << " group=" << reading.along << "x" << reading.across
       << " splits=" << pass.splits;
  if (const auto* columns = std::get_if<ColumnsPlan>(&pass.kernel);
      columns && columns->rows_per_load > 1) {
    text << " fold=" << columns->rows_per_load;
  } else if (const auto* slabs = std::get_if<SlabsPlan>(&pass.kernel)) {
    text << " slabs_per_tile=" << slabs->slabs_per_tile;
  } else if (const auto* rows = std::get_if<ShortRowsPlan>(&pass.kernel)) {
    text << " slabs_per_tile=" << rows->rows_per_tile;
  } else if (const auto* direct = std::get_if<DirectPlan>(&pass.kernel)) {
    text << " unroll=" << direct->unroll;
  }
  if (plan.second) {
    text << " partials=" << plan.partials << " then=" << kernel_name(*plan.second);
  }
  return text.str();
}

}  // namespace fastops::reduce
