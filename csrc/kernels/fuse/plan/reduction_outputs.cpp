#include "kernels/fuse/plan/reduction_outputs.h"

#include <bit>

#include "kernels/api.h"

namespace fastops::fuse {
namespace {

Step move(Opcode opcode, const Total& total, DType slot_dtype, int slot) {
  return {opcode, total.type, slot_dtype, slot};
}

// As the constants of a step that computes `x * a + b`.
Step scaling(Opcode opcode, const Total& total) {
  if (total.type == DType::kInt64) return {opcode, total.type, total.type, 0, {.integer = 1}};
  return {opcode, total.type, total.type, 0, {.real = total.scale}, {.real = -0.0}};
}

}  // namespace

std::vector<Step> opening_steps(const Problem& problem) {
  std::vector<Step> steps;
  for (const Operand& operand : problem.all_operands()) {
    if (!operand.is_gathered()) continue;
    const Total& total = operand.total;
    const Constant start = total.type == DType::kInt64
                               ? Constant{.integer = neutral<int64_t>(total.fold)}
                               : Constant{.real = neutral<double>(total.fold)};
    steps.push_back({Opcode::kFill, total.type, total.type, 0, start});
    steps.push_back(move(Opcode::kStore, total, total.type, operand.slot));
  }
  return steps;
}

std::vector<Step> closing_steps(const Problem& problem) {
  std::vector<Step> steps;
  for (const Operand& operand : problem.all_operands()) {
    const Total& total = operand.total;
    if (!operand.is_gathered() || (total.dtype == total.type && total.scale == 1)) continue;
    steps.push_back(move(Opcode::kLoad, total, total.type, operand.slot));
    steps.push_back(scaling(Opcode::kAffine, total));
    steps.push_back(move(Opcode::kStore, total, total.dtype, operand.slot));
  }
  return steps;
}

bool needs_no_second_pass(const Problem& problem, const Teams& teams, const Operand& total) {
  if (!total.is_gathered() || teams.layers > 1) return false;
  for (int axis = 0; axis < problem.kept_rank; ++axis) {
    if (total.strides[axis] == 0 && problem.sizes[axis] > 1) return false;
  }
  return true;
}

Partials::Partials(const Operand& total) : total_(total), written_(total) {
  written_.offset = 0;
  written_.width = width_of(total.total.type);
  written_.total.dtype = total.total.type;
  written_.total.scale = 1;
}

Partials::Partials(const Problem& problem, const Teams& teams, const Operand& total)
    : Partials(total) {
  if (total.is_per_row) add_axis(teams.segments_per_row, 0);
  const int end = total.is_per_row ? problem.rank : problem.kept_rank;
  for (int axis = total.is_per_row ? problem.row_rank : 0; axis < end; ++axis) {
    written_.strides[axis] = add_axis(problem.sizes[axis], total.strides[axis]);
  }
  // A team writes where its first segment would be in a dense tensor.
  for (int axis = end; axis < problem.rank; ++axis) written_.strides[axis] = problem.numel(0, axis);
  if (!total.is_per_row) add_axis(teams.layers, 0);
}

Partials::Partials(const Problem& problem, const Operand& total) : Partials(total) {
  for (int axis = 0; axis < problem.rank; ++axis) {
    const int64_t stride = total.strides[axis];
    written_.strides[axis] = stride ? add_axis(problem.sizes[axis], stride) : 0;
  }
  add_axis(2, 0);
}

int64_t Partials::add_axis(int64_t size, int64_t total_stride) {
  sizes_[rank_] = size;
  total_strides_[rank_] = total_stride;
  strides_[rank_] = count_;
  count_ *= size;
  return strides_[rank_++];
}

Status Partials::allocate(const Context& context) {
  written_.data = context.scratch->allocate(count_ * written_.width);
  return written_.data ? nullptr : kNoScratch;
}

Operand Partials::operand(int part) const {
  Operand operand = written_;
  operand.offset = part * count_ / 2;
  return operand;
}

Status Partials::fold(const Context& context, const CastRules& rules) const {
  const Total& total = total_.total;
  if (total.fold != Fold::kSum || total.type == DType::kInt64)
    return fold_by_program(context, rules);

  int64_t total_sizes[kMaxAxes + 1];
  uint64_t dims = 0;
  for (int axis = 0; axis < rank_; ++axis) {
    total_sizes[axis] = total_strides_[axis] ? sizes_[axis] : 1;
    dims |= uint64_t{total_strides_[axis] == 0} << axis;
  }
  void* first = first_element(total_);
  const Status status = kernels::scaled_sum(
      context, {first, total.dtype, total_.width, rank_, total_sizes, total_strides_},
      {written_.data, total.type, written_.width, rank_, sizes_, strides_}, dims, total.scale);
  return status.declined ? fold_by_program(context, rules) : status;
}

// For what the reduction engine does not do. Each result's terms are taken as a row.
Status Partials::fold_by_program(const Context& context, const CastRules& rules) const {
  const Total& total = total_.total;
  Operand operands[] = {total_, {.data = written_.data, .width = written_.width}};
  Operand& out = operands[0];
  out.slot = 0;
  out.is_per_row = true;
  int64_t sizes[kMaxAxes + 1], terms = 1;
  Launch launch{0, sizes, 2, operands};
  for (int axis = 0; axis < rank_; ++axis) {
    if (sizes_[axis] == 1 && axis < rank_ - 1) continue;
    sizes[launch.axes] = sizes_[axis];
    out.strides[launch.axes] = total_strides_[axis];
    operands[1].strides[launch.axes] = strides_[axis];
    if (total_strides_[axis] == 0) launch.row_axes |= 1u << launch.axes, terms *= sizes_[axis];
    ++launch.axes;
  }
  if (launch.row_axes == 0) {
    sizes[launch.axes] = 1;
    launch.row_axes = 1u << launch.axes++;
  }

  const Opcode opcode = total.fold == Fold::kSum       ? Opcode::kRowSum
                        : total.fold == Fold::kMaximum ? Opcode::kRowMaximum
                                                       : Opcode::kRowMinimum;
  Step steps[] = {move(Opcode::kLoad, total, total.type, 0), scaling(opcode, total),
                  move(Opcode::kStore, total, total.dtype, 0)};
  steps[2].is_per_row = true;
  const Program program{steps, 3, written_.width, 8};
  launch.has_whole_rows = terms <= longest_row(program, kMaxSharedBytes) &&
                          std::popcount(launch.row_axes) <= kMaxWholeRowAxes &&
                          count_ <= kMaxWholeRowExtent;
  if (launch.has_whole_rows) {
    out.total = {};
  } else {
    steps[1] = scaling(opcode, written_.total);
    steps[2].slot_dtype = total.type;
  }
  return kernels::evaluate(context, launch, program, rules);
}

}  // namespace fastops::fuse
