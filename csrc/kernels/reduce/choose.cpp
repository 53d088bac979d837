// Chooses the kernel for one launch: direct, else a flat run, else rows or columns.
#include "kernels/reduce/pass.h"

namespace fastops::reduce {
namespace {

// Whether scalar columns beat the `rows` kernel.
bool beats_rows(const Input& input, const Pass& rows) {
  const RowsPlan& plan = std::get<RowsPlan>(rows.kernel);
  const bool has_long_segments =
      input.layout[0].size * input.width >= kVectorBytes &&
      rows.reduced.numel() <= kRows.small_segments * plan.across * rows.splits;
  return input.is_small(kSmall.scalar_rows) && !has_long_segments;
}

// Whether they beat vectors of columns.
bool beats_vectors(const Input& input, const Pass& columns) {
  const ColumnsPlan& plan = std::get<ColumnsPlan>(columns.kernel);
  const int64_t rows = columns.reduced.numel(), outputs = input.layout.numel() / rows;
  // Vectors that are shifted, or whose results are scattered, need a larger call to pay.
  const bool is_plain = plan.aligned && columns.inner.stride[kOut] == 1;
  const double size = is_plain                                  ? kSmall.scalar_aligned
                      : !plan.aligned && rows >= 2 * kLongBatch ? kSmall.scalar_shifted
                                                                : kSmall.scalar_unaligned;
  if (input.is_small(size) && outputs <= input.small(kSmall.brief)) return true;
  if (!input.may_split || rows < kLongBatch || plan.rows_per_load > 1) return false;
  // Vectors gain nothing if they are half empty [1.27], or shifted and of four elements or fewer
  // in rows that overlap or are narrow [1.07].
  const int64_t width = columns.inner.size;
  return 2 * width <= columns.vec_size ||
         (!plan.aligned && input.width > 2 && columns.reduced.rank() == 1 &&
          (input.layout[1].stride[kIn] < width || width < kWarpSize));
}

Pass plan_rows_or_columns(const Input& input) {
  const bool of_rows = input.reduces_rows();
  const Pass pass = of_rows ? plan_rows(input) : plan_columns(input, input.vec_size());
  if (input.functor.is_compound && !input.may_split) return pass;  // See kMinVecSize.
  const bool is_scalar =
      of_rows ? input.overrides.prefers(Kernel::kColumns, Kernel::kRows, beats_rows(input, pass))
              : beats_vectors(input, pass);
  const int64_t terms = input.layout.select(reduced_dims(input.layout)).numel();
  const bool can_count = std::max(terms, input.layout.numel() / terms) <= kMaxCount;
  const bool takes_scalars = can_count && input.overrides.takes(Kernel::kScalarColumns, is_scalar);
  return takes_scalars ? plan_columns(input, 1) : pass;
}

}  // namespace

Pass choose_pass(const Input& input) {
  if (input.functor.is_basic) {
    return input.reduces_rows() && input.vec_size() > 1 ? plan_rows(input) : plan_columns(input, 1);
  }
  // No other kernel takes a reduction of no terms.
  if (input.layout.numel() == 0) return *plan_direct(input);

  const KernelOverrides& overrides = input.overrides;
  const std::optional<Pass> direct = plan_direct(input);
  const bool is_direct = direct && prefers_direct(input);
  if (is_direct && overrides.is_empty()) return *direct;

  std::optional<Pass> best = plan_flat_run(input);
  if (!best || !overrides.is_empty()) {
    const Pass general = plan_rows_or_columns(input);
    const bool is_forced = overrides.forces(Kernel::kScalarColumns);
    if (!best || overrides.prefers(kernel_of(general), kernel_of(*best), is_forced)) best = general;
  }
  if (direct && overrides.prefers(Kernel::kDirect, kernel_of(*best), is_direct)) return *direct;
  return *best;
}

}  // namespace fastops::reduce
