#include "kernels/fuse/plan/problem.h"

#include <algorithm>

#include "kernels/core/launch.h"
#include "kernels/core/piece_size.h"

namespace fastops::fuse {
namespace {

enum class Part { kRow, kKept, kAccumulated };

const Operand& leading_operand(const Launch& launch) {
  const auto repeats = [&](const Operand& operand) {
    int64_t count = 1;
    for (int axis = 0; axis < launch.axes; ++axis) {
      count *= operand.strides[axis] == 0 ? launch.sizes[axis] : 1;
    }
    return count;
  };
  return *std::ranges::min_element(std::span(launch.operands, launch.operand_count), {}, repeats);
}

}  // namespace

Problem::Problem(const Launch& launch)
    : has_rows(launch.row_axes != 0),
      has_whole_rows(launch.has_whole_rows),
      operand_count(launch.operand_count) {
  std::copy_n(launch.operands, operand_count, operands);
  const int64_t* leading = leading_operand(launch).strides;
  const bool has_accumulated_axes = accumulates();
  const auto is_kept = [&](int axis) {
    const auto keeps = [&](const Operand& x) { return x.is_accumulated() && x.strides[axis] != 0; };
    return !has_accumulated_axes || std::ranges::any_of(all_operands(), keeps);
  };
  // What is faster in memory than every kept axis must lie across the threads too.
  int64_t least_kept = 0;
  for (int axis = 0; axis < launch.axes && has_accumulated_axes && !has_rows; ++axis) {
    if (launch.sizes[axis] == 1 || !is_kept(axis)) continue;
    least_kept = least_kept ? std::min(least_kept, leading[axis]) : leading[axis];
  }
  const auto part_of = [&](int axis) {
    if (launch.row_axes >> axis & 1) return Part::kRow;
    const bool is_fast = leading[axis] > 0 && leading[axis] < least_kept;
    return is_kept(axis) || is_fast ? Part::kKept : Part::kAccumulated;
  };

  struct Axis {
    Part part;
    int64_t stride;
    int number;
    auto operator<=>(const Axis&) const = default;
  } order[kMaxAxes];
  int count = 0;
  for (int axis = 0; axis < launch.axes; ++axis) {
    if (launch.sizes[axis] != 1) order[count++] = {part_of(axis), leading[axis], axis};
  }
  std::sort(order, order + count);

  const auto continues_last = [&](int axis) {
    for (int k = 0; k < operand_count; ++k) {
      const int64_t expected = operands[k].strides[rank - 1] * sizes[rank - 1];
      if (launch.operands[k].strides[axis] != expected) return false;
    }
    return true;
  };
  for (int i = 0; i < count; ++i) {
    const auto [part, stride, axis] = order[i];
    if (i > 0 && part == order[i - 1].part && continues_last(axis)) {
      sizes[rank - 1] *= launch.sizes[axis];
      continue;
    }
    for (int k = 0; k < operand_count; ++k) {
      operands[k].strides[rank] = launch.operands[k].strides[axis];
    }
    sizes[rank++] = launch.sizes[axis];
    row_rank += part == Part::kRow;
    kept_rank += part != Part::kAccumulated;
  }
}

bool Problem::accumulates() const {
  return std::ranges::any_of(all_operands(), &Operand::is_accumulated);
}

int64_t Problem::numel(int first_axis, int end_axis) const {
  int64_t product = 1;
  for (int axis = first_axis; axis < end_axis; ++axis) product *= sizes[axis];
  return product;
}

void Problem::lay_out(Layout& layout, const Operand& operand, int first_axis) const {
  for (int axis = first_axis; axis < rank; ++axis) {
    layout.append({sizes[axis], {operand.strides[axis]}});
  }
  // One element is taken for a broadcast row of two, since a Layout drops a size of 1.
  if (layout.rank() == 0) layout.append({2, {0}});
}

int64_t Problem::extent_of(const Operand& operand) const {
  int64_t last = 0;
  for (int axis = 0; axis < rank; ++axis) last += (sizes[axis] - 1) * operand.strides[axis];
  return last + 1;
}

Problem::Cut Problem::cut_along(int axis) const {
  return {axis, floor_power_of_two(sizes[axis] - 1)};
}

std::optional<Problem::Cut> Problem::needed_cut() const {
  const int first_axis = has_whole_rows ? row_rank : 0;
  const auto along_best = [&](auto merit) -> std::optional<Cut> {
    int best = -1;
    for (int axis = first_axis; axis < rank; ++axis) {
      if (sizes[axis] > 1 && (best < 0 || merit(axis) > merit(best))) best = axis;
    }
    if (best < 0) return std::nullopt;
    return cut_along(best);
  };
  if (std::count_if(sizes, sizes + rank, [](auto n) { return n > 1; }) > kMaxPieceRank) {
    return along_best([&](int axis) { return -sizes[axis]; });  // This makes the fewest pieces.
  }
  for (const Operand& operand : all_operands()) {
    if (extent_of(operand) <= kMaxExtent) continue;
    const auto reach = [&](int axis) { return (sizes[axis] - 1) * operand.strides[axis]; };
    if (const auto cut = along_best(reach); cut && reach(cut->axis) > 0) return cut;
  }
  if (numel() > kMaxExtent) return along_best([](int axis) { return axis; });
  return std::nullopt;
}

Problem Problem::split(Cut cut) {
  Problem rest = *this;
  sizes[cut.axis] = cut.at;
  rest.sizes[cut.axis] -= cut.at;
  for (int k = 0; k < operand_count; ++k) {
    rest.operands[k].offset += cut.at * operands[k].strides[cut.axis];
  }
  return rest;
}

}  // namespace fastops::fuse
