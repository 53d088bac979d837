#include "kernels/map/box/walk.h"

namespace fastops::map {
namespace {

BoxCut cut_along(const Dim& dim, const BoxSide& side, int inner) {
  BoxCut cut{.parts = ceil_div<int>(dim.size, side.size),
             .size = side.size,
             .last_start = static_cast<int>(dim.size - side.size),
             .inner = inner,
             .slot_stride = side.slot_stride};
  std::ranges::copy(dim.stride, cut.stride);
  return cut;
}

}  // namespace

BoxCut cut_along_runs(const Problem& problem, const BoxPlan& box) {
  const BoxSide& side = box.sides[box.run_rank - 1];
  return cut_along(problem.layout[box.run_rank - 1], side, box.run_length() / side.size);
}

BoxCut cut_across_runs(const Problem& problem, const BoxPlan& box) {
  const int runs = box.volume() / box.run_length();
  if (!box.cut) return {.inner = runs};
  const BoxSide& side = box.sides[box.cut];
  return cut_along(problem.layout[box.cut], side, runs / side.size);
}

Layout batches_of(const Problem& problem, const BoxPlan& box) {
  unsigned dims = 0;
  for (int d = box.run_rank; d < problem.layout.rank(); ++d) {
    if (d != box.cut && box.sides[d].size == 1) dims |= 1u << d;
  }
  return problem.layout.select(dims);
}

Layout runs_of(const Problem& problem, const BoxPlan& box) {
  const unsigned staged = problem.inputs_same_as(box.staged);
  Layout runs;
  box.for_each_across_runs(problem.layout, [&](int d) {
    Dim dim = problem.layout[d];
    dim.size = box.sides[d].size;
    for (int k = 1; k < problem.operands; ++k) {
      if (staged >> k & 1) dim.stride[k] = box.sides[d].slot_stride;
    }
    runs.append(dim);
  });
  return runs;
}

Layout source_of(const Problem& problem, const BoxPlan& box) {
  Layout source;
  for (int d = 0; d < problem.layout.rank(); ++d) {
    const int64_t stride = problem.layout[d].stride[box.staged];
    if (stride != 0) source.append({box.sides[d].size, {stride}});
  }
  source.simplify();
  return source;
}

Layout cell_of(const Problem& problem, const BoxPlan& box) {
  Layout cell;
  for (int d = 0; d < problem.layout.rank(); ++d) {
    const BoxSide& side = box.sides[d];
    cell.append({side.in_cell, {problem.layout[d].stride[box.staged], side.slot_stride}});
  }
  cell.simplify();
  return cell;
}

void place_cells(const Problem& problem, const BoxPlan& box, CellShift* shifts) {
  int count = 1;
  for (int d = 0; d < problem.layout.rank(); ++d) {
    const BoxSide& side = box.sides[d];
    const int stride = problem.layout[d].stride[box.staged], placed = count;
    for (int start = side.in_cell; side.slot_stride && start < side.size; start += side.in_cell) {
      const int at = std::min(start, side.size - side.in_cell);
      const int slot_bytes = at * side.slot_stride * problem.width[box.staged];
      for (int i = 0; i < placed; ++i) {
        shifts[count++] = {shifts[i].source + at * stride, shifts[i].slot_bytes + slot_bytes};
      }
    }
  }
}

}  // namespace fastops::map
