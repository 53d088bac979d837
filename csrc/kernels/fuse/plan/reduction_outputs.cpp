#include "kernels/fuse/plan/reduction_outputs.h"

#include <bit>

#include "kernels/api.h"

namespace fastops::fuse {
namespace {

Step move(Opcode opcode, const Reduction& reduction, DType slot_dtype, int slot) {
  return {opcode, reduction.type, slot_dtype, slot};
}

// As the constants of a step that computes `x * a + b`.
Step scaling(Opcode opcode, const Reduction& reduction) {
  if (reduction.type == DType::kInt64)
    return {opcode, reduction.type, reduction.type, 0, {.integer = 1}};
  return {opcode, reduction.type, reduction.type, 0, {.real = reduction.scale}, {.real = -0.0}};
}

}  // namespace

std::vector<Step> prologue(const Problem& problem) {
  std::vector<Step> steps;
  for (const Operand& operand : problem.all_operands()) {
    if (!operand.is_accumulated()) continue;
    const Reduction& reduction = operand.reduction;
    const Constant start = reduction.type == DType::kInt64
                               ? Constant{.integer = identity<int64_t>(reduction.op)}
                               : Constant{.real = identity<double>(reduction.op)};
    steps.push_back({Opcode::kFill, reduction.type, reduction.type, 0, start});
    steps.push_back(move(Opcode::kStore, reduction, reduction.type, operand.slot));
  }
  return steps;
}

std::vector<Step> epilogue(const Problem& problem) {
  std::vector<Step> steps;
  for (const Operand& operand : problem.all_operands()) {
    const Reduction& reduction = operand.reduction;
    if (!operand.is_accumulated() || (reduction.dtype == reduction.type && reduction.scale == 1))
      continue;
    steps.push_back(move(Opcode::kLoad, reduction, reduction.type, operand.slot));
    steps.push_back(scaling(Opcode::kAffine, reduction));
    steps.push_back(move(Opcode::kStore, reduction, reduction.dtype, operand.slot));
  }
  return steps;
}

bool needs_no_second_pass(const Problem& problem, const RowGroups& row_groups,
                          const Operand& reduction) {
  if (!reduction.is_accumulated() || row_groups.splits > 1) return false;
  for (int axis = 0; axis < problem.kept_rank; ++axis) {
    if (reduction.strides[axis] == 0 && problem.sizes[axis] > 1) return false;
  }
  return true;
}

Partials::Partials(const Operand& reduction) : output_(reduction), written_(reduction) {
  written_.offset = 0;
  written_.width = width_of(reduction.reduction.type);
  written_.reduction.dtype = reduction.reduction.type;
  written_.reduction.scale = 1;
}

Partials::Partials(const Problem& problem, const RowGroups& row_groups, const Operand& reduction)
    : Partials(reduction) {
  if (reduction.is_per_row) add_axis(row_groups.segments_per_row, 0);
  const int end = reduction.is_per_row ? problem.rank : problem.kept_rank;
  for (int axis = reduction.is_per_row ? problem.row_rank : 0; axis < end; ++axis) {
    written_.strides[axis] = add_axis(problem.sizes[axis], reduction.strides[axis]);
  }
  // A row group writes where its first segment would be in a dense tensor.
  for (int axis = end; axis < problem.rank; ++axis) written_.strides[axis] = problem.numel(0, axis);
  if (!reduction.is_per_row) add_axis(row_groups.splits, 0);
}

Partials::Partials(const Problem& problem, const Operand& reduction) : Partials(reduction) {
  for (int axis = 0; axis < problem.rank; ++axis) {
    const int64_t stride = reduction.strides[axis];
    written_.strides[axis] = stride ? add_axis(problem.sizes[axis], stride) : 0;
  }
  add_axis(2, 0);
}

int64_t Partials::add_axis(int64_t size, int64_t output_stride) {
  sizes_[rank_] = size;
  output_strides_[rank_] = output_stride;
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

Status Partials::reduce(const Context& context, const CastRules& rules) const {
  const Reduction& reduction = output_.reduction;
  if (reduction.op != ReduceOp::kSum || reduction.type == DType::kInt64)
    return reduce_by_program(context, rules);

  int64_t output_sizes[kMaxAxes + 1];
  uint64_t dims = 0;
  for (int axis = 0; axis < rank_; ++axis) {
    output_sizes[axis] = output_strides_[axis] ? sizes_[axis] : 1;
    dims |= uint64_t{output_strides_[axis] == 0} << axis;
  }
  void* first = first_element(output_);
  const Status status = kernels::scaled_sum(
      context, {first, reduction.dtype, output_.width, rank_, output_sizes, output_strides_},
      {written_.data, reduction.type, written_.width, rank_, sizes_, strides_}, dims,
      reduction.scale);
  return status.declined ? reduce_by_program(context, rules) : status;
}

// For what the reduction engine does not do. Each result's terms are taken as a row.
Status Partials::reduce_by_program(const Context& context, const CastRules& rules) const {
  const Reduction& reduction = output_.reduction;
  Operand operands[] = {output_, {.data = written_.data, .width = written_.width}};
  Operand& out = operands[0];
  out.slot = 0;
  out.is_per_row = true;
  int64_t sizes[kMaxAxes + 1], terms = 1;
  Launch launch{0, sizes, 2, operands};
  for (int axis = 0; axis < rank_; ++axis) {
    if (sizes_[axis] == 1 && axis < rank_ - 1) continue;
    sizes[launch.axes] = sizes_[axis];
    out.strides[launch.axes] = output_strides_[axis];
    operands[1].strides[launch.axes] = strides_[axis];
    if (output_strides_[axis] == 0) launch.row_axes |= 1u << launch.axes, terms *= sizes_[axis];
    ++launch.axes;
  }
  if (launch.row_axes == 0) {
    sizes[launch.axes] = 1;
    launch.row_axes = 1u << launch.axes++;
  }

  const Opcode opcode = reduction.op == ReduceOp::kSum       ? Opcode::kRowSum
                        : reduction.op == ReduceOp::kMaximum ? Opcode::kRowMaximum
                                                             : Opcode::kRowMinimum;
  Step steps[] = {move(Opcode::kLoad, reduction, reduction.type, 0), scaling(opcode, reduction),
                  move(Opcode::kStore, reduction, reduction.dtype, 0)};
  steps[2].is_per_row = true;
  const Program program{steps, 3, written_.width, 8};
  launch.has_whole_rows = terms <= longest_row(program, kMaxSharedBytes) &&
                          std::popcount(launch.row_axes) <= kMaxWholeRowAxes &&
                          count_ <= kMaxWholeRowExtent;
  if (launch.has_whole_rows) {
    out.reduction = {};
  } else {
    steps[1] = scaling(opcode, written_.reduction);
    steps[2].slot_dtype = reduction.type;
  }
  return kernels::evaluate(context, launch, program, rules);
}

}  // namespace fastops::fuse
