#include "kernels/reduce/plan.h"

#include <numeric>
#include <sstream>

#include "kernels/reduce/pass.h"

namespace fastops::reduce {
namespace {

// More than any GPU holds, so only an expanded view gets here. Keeps every grid under 2^30 blocks.
constexpr int64_t kMaxElements = int64_t{1} << 37;

// With a narrow inner dimension, the kernels are fast only for a single reduced one. So the first
// pass takes the largest and leaves the others, whose bit set this returns, to the second.
unsigned deferred_dims(const Input& input) {
  const Layout& layout = input.layout;
  if (layout[0].size * input.width >= kTwoPasses.narrow_bytes || input.is_small(kSmall.one_pass) ||
      layout.numel() <= kSmall.tiny_elements) {
    return 0;
  }
  const unsigned reduced = reduced_dims(layout);
  int largest = -1;
  for (int d = 0; d < layout.rank(); ++d) {
    if (reduced >> d & 1 && (largest < 0 || layout[d].size > layout[largest].size)) largest = d;
  }
  if (largest < 0 || layout[largest].size < kTwoPasses.min_shrink) return 0;
  const unsigned deferred = reduced & ~(1u << largest);
  // The second pass cannot split, so it must not be left with many terms.
  const bool fits = layout.select(deferred).numel() <= kTwoPasses.max_terms &&
                    layout.numel() / layout[largest].size <= kMaxCount;
  return fits ? deferred : 0;
}

// Splits multiply the deferred terms. If those then lie in several dimensions, the second pass
// loads them as scalars. Reducing whole rows in the first is then better, unless they are short.
bool defers_too_much(const Plan& plan, const Input& whole) {
  const Layout& terms = plan.second->reduced;
  const bool is_long_call =
      whole.layout.numel() * whole.width > kTwoPasses.long_call_bytes_per_sm * whole.sm_count;
  return terms.rank() > 1 && terms.numel() > kTwoPasses.max_terms && whole.reduces_rows() &&
         whole.layout[0].size * whole.width >= (is_long_call ? kLineBytes : kLineBytes / 2);
}

// Adjacent rows that are not whole vectors can be read several at a time, as the aligned rows of a
// wider matrix. That is free where a second pass runs anyway, to combine the parts of such a row.
int rows_to_merge(const Input& input, const Pass& unmerged) {
  const Layout& layout = input.layout;
  const auto* columns = std::get_if<ColumnsPlan>(&unmerged.kernel);
  if (!columns || unmerged.vec_size == 1 || columns->rows_per_load > 1 || input.has_mask ||
      reduced_dims(layout) != 0b10 || layout[1].stride[kIn] != layout[0].size) {
    return 1;
  }
  const auto rows_to_fill = [&](int bytes) {
    const int elements = bytes / input.width;
    const int rows = elements / std::gcd<int64_t>(layout[0].size, elements);
    const bool pays = layout[1].size >= kColumns.min_merged_loads * rows;
    return pays && input.starts_aligned(elements, 2) ? rows : 0;
  };
  const int rows = rows_to_fill(kLineBytes);
  if (rows && rows * columns->vectors <= kColumns.max_merged_vectors_per_sm * input.sm_count) {
    return rows;
  }
  return std::max(rows_to_fill(kVectorBytes), 1);
}

// Whether a warp that stores results in the input's order writes parts of many lines.
bool scatters(const Layout& kept) {
  return kept.select((1u << kept.fastest_dim(kOut)) - 1).numel() > kReorder.max_store_distance;
}

// Whether only the output's order cuts the input into narrow runs that are not whole vectors.
bool cuts_vectors(const Layout& kept, int width) {
  const int64_t run_bytes = kept[0].size * width;
  return kept[0].stride[kIn] == 1 && kept[1].stride[kIn] == kept[0].size &&
         run_bytes < kTwoPasses.narrow_bytes && run_bytes % kVectorBytes != 0;
}

Input input_of(const Problem& problem, const Layout& walked, FunctorInfo functor,
               const Context& context) {
  return {walked,           problem.in,        width_of(problem.in_dtype), functor,
          context.sm_count, context.overrides, /*may_split=*/true,         problem.has_mask};
}

// The first pass leaves the `deferred` dimensions, a bit set, and reads `merged_rows` as one.
Plan plan_two_passes(const Problem& problem, FunctorInfo functor, const Context& context,
                     unsigned deferred, int merged_rows) {
  const Layout& layout = problem.layout;
  // Partial results are dense, in the input's order, with the splits as their slowest dimension.
  Layout to_partials, from_partials;
  int64_t results = 1;
  const auto keep = [&](Dim dim) {
    from_partials.append({dim.size, {dim.stride[kOut], results}});
    dim.stride[kOut] = results;
    results *= dim.size;
    to_partials.append(dim);
  };
  for (int d = 0; d < layout.rank(); ++d) {
    const Dim& dim = layout[d];
    if (dim.stride[kOut] != 0 || deferred >> d & 1) {
      keep(dim);
    } else if (merged_rows > 1) {
      keep({merged_rows, {0, dim.stride[kIn]}});
      to_partials.append({dim.size / merged_rows, {0, dim.stride[kIn] * merged_rows}});
    } else {
      to_partials.append(dim);
    }
  }
  const Input first = input_of(problem, to_partials, functor, context);
  Plan plan{merged_rows > 1 ? plan_columns(first, first.vec_size()) : choose_pass(first)};
  if (merged_rows > 1) {
    std::get<ColumnsPlan>(plan.first.kernel).leftover =
        layout[1].size % merged_rows * layout[0].size;
  }
  plan.first.split_stride = results;
  plan.partials = results * plan.first.splits;
  from_partials.append({plan.first.splits, {0, results}});
  from_partials.simplify(kIn);

  plan.second = choose_pass({from_partials,
                             nullptr,
                             functor.value_width,
                             functor,
                             context.sm_count,
                             {.forbidden = context.overrides.forbidden},
                             /*may_split=*/false});
  plan.second->grid.overlaps_previous = true;
  return plan;
}

// Every kernel is described in the terms of the general ones.
template <typename KernelPlan>
Reading reading_of(const KernelPlan& plan) {
  Reading reading{.aligned = true, .along = 1, .across = 1};
  if constexpr (std::is_base_of_v<Reading, KernelPlan>) reading = plan;
  if constexpr (KernelPlan::kKernel == Kernel::kWarpRows) reading.along = plan.row_vectors;
  if constexpr (KernelPlan::kKernel == Kernel::kSlabs) reading.across = plan.across;
  return reading;
}

}  // namespace

bool can_plan(const Problem& problem) {
  const Layout& layout = problem.layout;
  const unsigned reduced = reduced_dims(layout);
  const int64_t vectors = layout[0].size / input_of(problem, layout, {}, {}).vec_size() + 2;
  const int64_t outer_terms = layout.select(reduced & ~1u).numel();
  const int64_t outer_outputs = layout.select(~reduced & ~1u).numel();
  return layout.rank() < kMaxRank && outer_terms * (reduced & 1 ? vectors : 1) <= kMaxCount &&
         outer_outputs * (reduced & 1 ? 1 : vectors) <= kMaxCount && layout.numel() <= kMaxElements;
}

bool prefers_input_order(const Problem& problem, const Context& context) {
  const Layout& layout = problem.layout;
  const int64_t least = int64_t{context.sm_count} * kReorder.min_elements_per_sm;
  if (problem.has_mask || layout.numel() < least / 2) return false;
  const Layout kept = layout.select(~reduced_dims(layout));
  // Reducing an expanded input only once saves more [1.84], and so pays at half the size.
  if (kept.rank() > 0 && kept[kept.rank() - 1].stride[kIn] == 0) return true;
  if (kept.rank() < 2 || layout.numel() < least) return false;
  const Input input = input_of(problem, layout, {}, context);
  if (plan_direct(input) && prefers_direct(input)) return false;
  const bool has_few_terms = layout.numel() / kept.numel() < kReorder.max_terms;
  return (has_few_terms && scatters(kept)) || cuts_vectors(kept, input.width);
}

Plan make_plan(const Problem& problem, FunctorInfo functor, const Context& context) {
  const Input whole = input_of(problem, problem.layout, functor, context);
  if (const unsigned deferred = deferred_dims(whole)) {
    const Plan plan = plan_two_passes(problem, functor, context, deferred, /*merged_rows=*/1);
    if (!defers_too_much(plan, whole)) return plan;
  }
  const Pass only = choose_pass(whole);
  if (only.splits == 1) return {only};
  return plan_two_passes(problem, functor, context, /*deferred=*/0, rows_to_merge(whole, only));
}

Kernel kernel_of(const Pass& pass) {
  return std::visit([](const auto& kernel) { return kernel.kKernel; }, pass.kernel);
}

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
    text << " partials=" << plan.partials << " then=" << name_of(kernel_of(*plan.second));
  }
  return text.str();
}

}  // namespace fastops::reduce
