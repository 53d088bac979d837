#include "kernels/fuse/plan/problem.h"

#include <algorithm>
#include <ranges>

namespace fastops::fuse {
namespace {

enum class Part { kRow, kKept, kAccumulated };

int least_broadcast_operand(std::span<const Axis> axes, int operand_count) {
  return std::ranges::min(std::views::iota(0, operand_count), {}, [&](int k) {
    int64_t repeats = 1;
    for (const Axis& axis : axes) repeats *= axis.stride[k] == 0 ? axis.size : 1;
    return repeats;
  });
}

}  // namespace

Problem::Problem(const Launch& launch)
    : has_rows(launch.row_axes != 0),
      has_whole_rows(launch.has_whole_rows),
      operand_count(launch.operand_count) {
  std::copy_n(launch.operands, operand_count, operands);
  const std::span given(launch.axes, launch.axis_count);
  const int leader = least_broadcast_operand(given, operand_count);
  const bool has_accumulators = accumulates();
  const auto is_kept = [&](const Axis& axis) {
    for (int k = 0; k < operand_count && has_accumulators; ++k) {
      if (operands[k].is_accumulated() && axis.stride[k] != 0) return true;
    }
    return !has_accumulators;
  };
  // A reduced axis that is faster in memory than every kept one must lie across the threads too,
  // or their loads would not coalesce. The second pass then reduces it.
  int64_t least_kept = 0;
  for (const Axis& axis : given) {
    if (!has_accumulators || has_rows || axis.size == 1 || !is_kept(axis)) continue;
    least_kept = least_kept ? std::min(least_kept, axis.stride[leader]) : axis.stride[leader];
  }
  const auto part_of = [&](int number) {
    if (launch.row_axes >> number & 1) return Part::kRow;
    const int64_t stride = given[number].stride[leader];
    const bool is_fast = stride > 0 && stride < least_kept;
    return is_kept(given[number]) || is_fast ? Part::kKept : Part::kAccumulated;
  };

  for (const Part part : {Part::kRow, Part::kKept, Part::kAccumulated}) {
    Axes own;
    for (int number = 0; number < launch.axis_count; ++number) {
      if (part_of(number) == part) own.push_back(given[number]);
    }
    own.sort_by([&](const Axis& axis) { return axis.stride[leader]; });
    for (const Axis& axis : own) axes.push_back(axis);
    if (part == Part::kRow) row_rank = axes.rank();
    if (part == Part::kKept) kept_rank = axes.rank();
  }
}

bool Problem::accumulates() const {
  return std::ranges::any_of(all_operands(), &Operand::is_accumulated);
}

void Problem::lay_out(Layout& layout, int k, int first_axis) const {
  for (int d = first_axis; d < axes.rank(); ++d) layout.append({axes[d].size, {axes[d].stride[k]}});
  // One element is taken for a broadcast row of two, since a Layout drops a size of 1.
  if (layout.rank() == 0) layout.append({2, {0}});
}

std::optional<Cut> Problem::needed_cut(int64_t most_elements) const {
  const int first_axis = has_whole_rows ? row_rank : 0;
  int shortest = -1, slowest = -1;
  for (int d = first_axis; d < axes.rank(); ++d) {
    if (axes[d].size == 1) continue;
    slowest = d;
    if (shortest < 0 || axes[d].size < axes[shortest].size) shortest = d;
  }
  if (slowest < 0) return std::nullopt;
  // To be rid of an axis, cutting the shortest makes the fewest pieces.
  const auto is_long = [](const Axis& axis) { return axis.size > 1; };
  if (std::ranges::count_if(axes, is_long) > kMaxPieceRank) return axes.cut_along(shortest);
  for (int k = 0; k < operand_count; ++k) {
    if (const auto cut = axes.cut_for_offsets(k, first_axis)) return cut;
  }
  return numel() > most_elements ? std::optional(axes.cut_along(slowest)) : std::nullopt;
}

Problem Problem::split(Cut cut) {
  Problem rest = *this;
  axes[cut.dim].size = cut.at;
  rest.axes[cut.dim].size -= cut.at;
  for (int k = 0; k < operand_count; ++k) {
    const int64_t stride = axes[cut.dim].stride[k];
    rest.operands[k].offset += cut.at * stride;
    const bool is_same = operands[k].is_output && !operands[k].is_reduction() && stride == 0;
    rest.already_written |= is_same << k;
  }
  return rest;
}

}  // namespace fastops::fuse
