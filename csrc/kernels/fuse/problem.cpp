#include "kernels/fuse/problem.h"

#include <algorithm>

#include "kernels/core/launch.h"
#include "kernels/core/piece_size.h"

namespace fastops::fuse {

Problem::Problem(const Launch& launch) : operand_count(launch.operand_count) {
  int order[kMaxAxes], count = 0;
  const int64_t* leading = launch.operands[0].strides;
  for (int axis = 0; axis < launch.axes; ++axis) {
    if (launch.sizes[axis] == 1) continue;
    int at = count++;
    for (; at > 0 && leading[axis] < leading[order[at - 1]]; --at) order[at] = order[at - 1];
    order[at] = axis;
  }

  std::copy_n(launch.operands, operand_count, operands);
  const auto continues_last = [&](int axis) {
    for (int k = 0; k < operand_count; ++k) {
      const int64_t expected = operands[k].strides[rank - 1] * sizes[rank - 1];
      if (launch.operands[k].strides[axis] != expected) return false;
    }
    return true;
  };
  for (int i = 0; i < count; ++i) {
    const int axis = order[i];
    if (rank > 0 && continues_last(axis)) {
      sizes[rank - 1] *= launch.sizes[axis];
      continue;
    }
    for (int k = 0; k < operand_count; ++k) {
      operands[k].strides[rank] = launch.operands[k].strides[axis];
    }
    sizes[rank++] = launch.sizes[axis];
  }
}

int64_t Problem::numel() const {
  int64_t product = 1;
  for (int axis = 0; axis < rank; ++axis) product *= sizes[axis];
  return product;
}

Layout Problem::layout_of(const Operand& operand) const {
  Layout layout;
  for (int axis = 0; axis < rank; ++axis) layout.append({sizes[axis], {operand.strides[axis]}});
  // One element is taken for a broadcast row of two, since a Layout drops a size of 1.
  if (layout.rank() == 0) layout.append({2, {0}});
  return layout;
}

int64_t Problem::extent_of(const Operand& operand) const {
  int64_t last = 0;
  for (int axis = 0; axis < rank; ++axis) last += (sizes[axis] - 1) * operand.strides[axis];
  return last + 1;
}

std::optional<Problem> Problem::split_off() {
  const auto axes = [&] {
    return std::count_if(sizes, sizes + rank, [](auto n) { return n > 1; });
  };
  if (axes() > kMaxPieceRank) {
    // Wrapping sends a size of 1 to the back, so this picks the axis that makes the fewest pieces.
    const auto key = [](int64_t size) { return static_cast<uint64_t>(size - 2); };
    const auto smallest =
        std::min_element(sizes, sizes + rank, [&](auto a, auto b) { return key(a) < key(b); });
    return split(smallest - sizes, 1);
  }
  for (int k = 0; k < operand_count; ++k) {
    if (extent_of(operands[k]) <= kMaxExtent) continue;
    const auto reach = [&](int axis) { return (sizes[axis] - 1) * operands[k].strides[axis]; };
    int longest = 0;
    for (int axis = 1; axis < rank; ++axis) longest = reach(axis) > reach(longest) ? axis : longest;
    // A power of two keeps both parts aligned alike.
    return split(longest, floor_power_of_two(sizes[longest] - 1));
  }
  return std::nullopt;
}

Problem Problem::split(int axis, int64_t kept) {
  Problem rest = *this;
  sizes[axis] = kept;
  rest.sizes[axis] -= kept;
  for (int k = 0; k < operand_count; ++k) {
    rest.operands[k].offset += kept * operands[k].strides[axis];
  }
  return rest;
}

}  // namespace fastops::fuse
