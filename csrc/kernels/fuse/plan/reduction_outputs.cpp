#include "kernels/fuse/plan/reduction_outputs.h"

#include "kernels/api.h"

namespace fastops::fuse {
namespace {

Step move(Opcode opcode, const Reduction& reduction, DType slot_dtype, int slot) {
  return {opcode, reduction.type, slot_dtype, slot};
}

}  // namespace

std::vector<Step> prologue(const Problem& problem) {
  std::vector<Step> steps;
  for (const Operand& operand : problem.all_operands()) {
    if (!operand.is_accumulated()) continue;
    const Reduction& reduction = operand.reduction;
    const Constant start = reduction.type == DType::kInt64
                               ? Constant{.integer = identity_of<int64_t>(reduction.op)}
                               : Constant{.real = identity_of<double>(reduction.op)};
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
    steps.push_back({Opcode::kAffine,
                     reduction.type,
                     reduction.type,
                     0,
                     {.real = reduction.scale},
                     {.real = -0.0}});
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

Status Partials::reduce(const Context& context) const {
  int64_t output_sizes[kMaxAxes + 1];
  uint64_t dims = 0;
  int shortest = -1;  // Of the output's axes.
  for (int axis = 0; axis < rank_; ++axis) {
    output_sizes[axis] = output_strides_[axis] ? sizes_[axis] : 1;
    dims |= uint64_t{output_strides_[axis] == 0} << axis;
    if (output_sizes[axis] > 1 && (shortest < 0 || sizes_[axis] < sizes_[shortest]))
      shortest = axis;
  }
  const auto [op, type, dtype, scale] = output_.reduction;
  const TensorView out{first_element(output_), dtype,          output_.width, rank_,
                       output_sizes,           output_strides_};
  const TensorView in{first_element(written_), type, written_.width, rank_, sizes_, strides_};
  const Status status = op == ReduceOp::kSum && is_float(type)
                            ? kernels::scaled_sum(context, out, in, dims, scale)
                            : kernels::reduce_exactly(context, out, in, dims, op);
  if (!status.declined || status.declined == kNoScratch || shortest < 0) return status;

  // The engine declines more dimensions, or more outputs, than its kernels count. Halves have
  // fewer.
  Partials first = *this, second = *this;
  const int64_t half = first.sizes_[shortest] /= 2;
  second.sizes_[shortest] -= half;
  second.output_.offset += half * output_strides_[shortest];
  second.written_.offset += half * strides_[shortest];
  const Status of_first = first.reduce(context);
  return of_first.ok() ? second.reduce(context) : of_first;
}

}  // namespace fastops::fuse
