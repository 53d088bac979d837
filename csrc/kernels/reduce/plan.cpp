#include "kernels/reduce/plan.h"

#include <numeric>
#include <sstream>
#include <utility>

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

// With fewer folded rows than this, their partial sums cost more than shifted loads.
constexpr int kMinFoldedRows = 32;

// Folding on to whole cache lines stops at this width, past which the partial sums would grow.
constexpr int kMaxLineFoldedVectorsPerSm = 1024;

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

// Adjacent rows that are not whole vectors can be read several at a time, as the aligned rows of a
// wider matrix. That is free where a second pass runs anyway, to add the parts of such a row.
int rows_to_fold(const Input& input, const Pass& unfolded) {
  const Layout& layout = input.layout;
  if (unfolded.kernel != Kernel::kColumns || unfolded.lanes == 1 || unfolded.fold > 1 ||
      input.has_mask || reduced_dims(layout) != 2 || layout[1].stride[kIn] != layout[0].size) {
    return 1;
  }
  const int64_t width = layout[0].size, rows = layout[1].size;
  const auto fold_to = [&](int bytes) {
    const int elements = bytes / input.width;
    const int fold = elements / std::gcd<int64_t>(width, elements);
    return starts_aligned(input, elements, 2) && rows >= kMinFoldedRows * fold ? fold : 0;
  };
  const int to_lines = fold_to(kLineBytes);
  if (to_lines && to_lines * unfolded.vectors <= kMaxLineFoldedVectorsPerSm * input.sm_count) {
    return to_lines;
  }
  return std::max(fold_to(kVectorBytes), 1);
}

const char* kernel_name(Kernel kernel) {
  switch (kernel) {
    case Kernel::kDirect: return "direct";
    case Kernel::kRows: return "rows";
    case Kernel::kShortRows: return "short_rows";
    case Kernel::kWarpRows: return "warp_rows";
    case Kernel::kColumns: return "columns";
    default: return "slabs";
  }
}

}  // namespace

void drop_repeated_terms(Problem& problem) {
  Layout& layout = problem.layout;
  const Dim& slowest = layout[layout.rank() - 1];
  if (slowest.stride[kIn] != 0 || problem.has_mask || layout.numel() == 0) return;
  for (int d = 0; d < layout.rank(); ++d) {
    if (layout[d].stride[kIn] == 0 && layout[d].stride[kOut] == 0) {
      problem.scale *= std::exchange(layout[d].size, 1);
    }
  }
  layout.simplify(kIn);
}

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
  if (problem.has_mask || layout.numel() < int64_t{sm_count} * kMinReorderedElementsPerSm)
    return false;
  const Layout kept = layout.select(~reduced_dims(layout));
  if (kept.rank() > 0 && kept[kept.rank() - 1].stride[kIn] == 0) return true;
  if (kept.rank() < 2) return false;
  const bool scatters =
      kept[0].stride[kOut] != 1 && layout.numel() / kept.numel() < kMaxScatteredTerms;
  const bool cuts_runs = kept[0].stride[kIn] == 1 && kept[1].stride[kIn] == kept[0].size &&
                         kept[0].size * width_of(problem.in_dtype) < kNarrowBytes;
  return scatters || cuts_runs;
}

Plan make_plan(const Problem& problem, int sm_count) {
  const Layout& layout = problem.layout;
  const auto input_in = [&](const Layout& walked) {
    return Input{walked,
                 problem.in,
                 width_of(problem.in_dtype),
                 sum_width(problem),
                 sm_count,
                 /*may_split=*/true,
                 problem.has_mask};
  };
  const unsigned deferred = deferred_dims(layout, width_of(problem.in_dtype));
  int fold = 1;
  if (!deferred) {
    const Pass only = plan_pass(input_in(layout));
    if (only.splits == 1) return {only};
    fold = rows_to_fold(input_in(layout), only);
  }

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
    } else if (fold > 1) {
      keep({fold, {0, dim.stride[kIn]}});
      to_partials.append({dim.size / fold, {0, dim.stride[kIn] * fold}});
    } else {
      to_partials.append(dim);
    }
  }
  Plan plan{plan_pass(input_in(to_partials))};
  if (fold > 1) plan.first.leftover = layout[1].size % fold * layout[0].size;
  plan.first.split_stride = sums;
  plan.partials = sums * plan.first.splits;
  from_partials.append({plan.first.splits, {0, sums}});
  from_partials.simplify(kIn);
  plan.second = plan_pass({from_partials, nullptr, sum_width(problem), sum_width(problem), sm_count,
                           /*may_split=*/false});
  plan.second->grid.overlaps_previous = true;
  return plan;
}

const char* kernel_name(const Plan& plan) { return kernel_name(plan.first.kernel); }

std::string describe(const Plan& plan) {
  const Pass& pass = plan.first;
  std::ostringstream text;
  text << "inner=" << pass.inner.size << " lanes=" << pass.lanes << " aligned=" << pass.aligned
       << " group=" << pass.along << "x" << pass.across << " splits=" << pass.splits;
  if (pass.fold > 1) text << " fold=" << pass.fold;
  if (pass.slabs_per_tile) text << " slabs_per_tile=" << pass.slabs_per_tile;
  if (plan.second) {
    text << " partials=" << plan.partials << " then=" << kernel_name(plan.second->kernel);
  }
  return text.str();
}

}  // namespace fastops::reduce
