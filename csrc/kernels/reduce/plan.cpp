#include "kernels/reduce/plan.h"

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

// Below this, another launch costs more than a better order saves.
constexpr int kMinReorderedElementsPerSm = 8 * 1024;

// Terms of one output that a single block adds up in negligible time.
constexpr int kMaxDeferredTerms = 4096;

// With a narrow inner dimension, the kernels are fast only for a single reduced one. So the first
// pass takes the largest and leaves the others, whose bit set this returns, to the second.
unsigned deferred_dims(const Layout& layout, int width) {
  const unsigned reduced = reduced_dims(layout);
  if (layout[0].size * width >= kNarrowBytes || layout.numel() <= kDirectMaxElements) return 0;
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

const char* kernel_name(Kernel kernel) {
  switch (kernel) {
    case Kernel::kDirect: return "direct";
    case Kernel::kRows: return "rows";
    case Kernel::kColumns: return "columns";
    default: return "slabs";
  }
}

}  // namespace

bool can_plan(const Problem& problem) {
  const Layout& layout = problem.layout;
  const unsigned reduced = reduced_dims(layout);
  const int64_t vectors = layout[0].size / lanes_of(layout, width_of(problem.in_dtype)) + 2;
  const int64_t outer_terms = layout.select(reduced & ~1u).numel();
  const int64_t outer_outputs = layout.select(~reduced & ~1u).numel();
  return layout.rank() < kMaxRank && outer_terms * (reduced & 1 ? vectors : 1) <= kMaxCount &&
         outer_outputs * (reduced & 1 ? 1 : vectors) <= kMaxCount && layout.numel() <= kMaxElements;
}

bool prefers_input_order(const Problem& problem, int sm_count) {
  const Layout& layout = problem.layout;
  if (layout.numel() < int64_t{sm_count} * kMinReorderedElementsPerSm) return false;
  const Layout kept = layout.select(~reduced_dims(layout));
  if (kept.rank() < 2 || kept[1].stride[kIn] == 0) return false;
  const bool scatters =
      kept[0].stride[kOut] != 1 && layout.numel() / kept.numel() < kMaxScatteredTerms;
  const bool cuts_runs = kept[0].stride[kIn] == 1 && kept[1].stride[kIn] == kept[0].size &&
                         kept[0].size * width_of(problem.in_dtype) < kNarrowBytes;
  return scatters || cuts_runs;
}

Plan make_plan(const Problem& problem, int sm_count) {
  const Layout& layout = problem.layout;
  const int width = width_of(problem.in_dtype);
  const unsigned deferred = deferred_dims(layout, width);
  if (!deferred) {
    const Pass only = plan_pass({layout, problem.in, width, sm_count, true});
    if (only.splits == 1) return {only};
  }

  // Partial sums are dense, in the input's order, with the splits as their slowest dimension.
  Layout to_partials, from_partials;
  int64_t sums = 1;
  for (int d = 0; d < layout.rank(); ++d) {
    Dim dim = layout[d];
    if (dim.stride[kOut] != 0 || deferred >> d & 1) {
      from_partials.append({dim.size, {sums, dim.stride[kOut]}});
      dim.stride[kOut] = sums;
      sums *= dim.size;
    }
    to_partials.append(dim);
  }
  Plan plan{plan_pass({to_partials, problem.in, width, sm_count, true})};
  plan.first.split_stride = sums;
  plan.partials = sums * plan.first.splits;
  from_partials.append({plan.first.splits, {sums, 0}});
  from_partials.simplify();
  plan.second = plan_pass(
      {from_partials, nullptr, width_of(accumulator_of(problem.in_dtype)), sm_count, false});
  plan.second->grid.overlaps_previous = true;
  return plan;
}

const char* kernel_name(const Plan& plan) { return kernel_name(plan.first.kernel); }

std::string describe(const Plan& plan) {
  const Pass& pass = plan.first;
  std::ostringstream text;
  text << "lanes=" << pass.lanes << " aligned=" << pass.aligned << " group=" << pass.along << "x"
       << pass.across << " splits=" << pass.splits;
  if (pass.fold > 1) text << " fold=" << pass.fold;
  if (pass.slabs_per_tile) text << " slabs_per_tile=" << pass.slabs_per_tile;
  if (plan.second) {
    text << " partials=" << plan.partials << " then=" << kernel_name(plan.second->kernel);
  }
  return text.str();
}

}  // namespace fastops::reduce
