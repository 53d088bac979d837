#include "kernels/fuse/plan/reduction_outputs.h"

#include "kernels/api.h"

namespace fastops::fuse {

std::vector<Step> prologue(const Problem& problem) {
  std::vector<Step> steps;
  for (const Operand& operand : problem.all_operands()) {
    if (!operand.is_accumulated()) continue;
    const auto [op, type, dtype, scale] = operand.reduction;
    const Constant start = type == DType::kInt64 ? Constant{.integer = identity_of<int64_t>(op)}
                                                 : Constant{.real = identity_of<double>(op)};
    steps.push_back({Opcode::kFill, type, type, 0, start});
    steps.push_back({Opcode::kStore, type, type, operand.slot});
  }
  return steps;
}

std::vector<Step> epilogue(std::span<const Operand> operands) {
  std::vector<Step> steps;
  for (const Operand& operand : operands) {
    const auto [op, type, dtype, scale] = operand.reduction;
    if (!operand.is_reduction() || (dtype == type && scale == 1)) continue;
    steps.push_back({Opcode::kLoad, type, type, operand.slot});
    steps.push_back({Opcode::kAffine, type, type, 0, {.real = scale}, {.real = -0.0}});
    steps.push_back({Opcode::kStore, type, dtype, operand.slot});
  }
  return steps;
}

bool needs_second_pass(const Problem& problem, const RowGroups& groups, int k) {
  if (!problem.operands[k].is_accumulated() || groups.splits > 1) return true;
  return std::any_of(problem.axes.begin(), problem.axes.begin() + problem.kept_rank,
                     [&](const Axis& axis) { return axis.stride[k] == 0 && axis.size > 1; });
}

bool needs_second_pass(const Problem& problem, const ChannelBlocks& blocks, int k) {
  for (int d = 0; d < problem.axes.rank(); ++d) {
    const Axis& axis = problem.axes[d];
    if (!blocks.loops_over(d) && axis.stride[k] == 0 && axis.size > 1) return true;
  }
  return blocks.splits * blocks.repeats > 1;
}

Partials::Partials(int k, const Operand& output) : k_(k), output_(output), written_(output) {
  written_.offset = 0;
  written_.width = width_of(output.reduction.type);
  written_.reduction.dtype = output.reduction.type;
  written_.reduction.scale = 1;
}

Partials::Partials(const Problem& problem, const RowGroups& groups, int k)
    : Partials(k, problem.operands[k]) {
  const Axes& axes = problem.axes;
  const bool is_per_row = output_.is_per_row;
  if (is_per_row) add_dim(groups.segments_per_row, 0);
  const int end = is_per_row ? axes.rank() : problem.kept_rank;
  for (int d = is_per_row ? problem.row_rank : 0; d < end; ++d) {
    written_strides_[d] = add_dim(axes[d].size, axes[d].stride[k]);
  }
  // A row group writes its accumulator where its first segment would be in a dense tensor.
  for (int d = end; d < axes.rank(); ++d) written_strides_[d] = axes.numel(0, d);
  if (!is_per_row) add_dim(groups.splits, 0);
}

Partials::Partials(const Problem& problem, const ChannelBlocks& blocks, int k)
    : Partials(k, problem.operands[k]) {
  add_dim(blocks.splits * blocks.repeats, 0);
  for (const bool is_reduced : {true, false}) {
    for (int d = 0; d < problem.axes.rank(); ++d) {
      const Axis& axis = problem.axes[d];
      if (blocks.loops_over(d) || (axis.stride[k] == 0) != is_reduced) continue;
      written_strides_[d] = add_dim(axis.size, axis.stride[k]);
    }
  }
}

Partials::Partials(const Problem& problem, int k) : Partials(k, problem.operands[k]) {
  for (int d = 0; d < problem.axes.rank(); ++d) {
    const Axis& axis = problem.axes[d];
    if (axis.stride[k]) written_strides_[d] = add_dim(axis.size, axis.stride[k]);
  }
  add_dim(2, 0);
}

int64_t Partials::add_dim(int64_t size, int64_t output_stride) {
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

void Partials::redirect(Problem& problem, int piece) const {
  problem.operands[k_] = written_;
  problem.operands[k_].offset = piece * count_ / 2;
  for (int d = 0; d < problem.axes.rank(); ++d) problem.axes[d].stride[k_] = written_strides_[d];
}

PartialRows Partials::as_rows() const {
  PartialRows rows{written_, output_, 1};
  for (int d = 0; d < rank_; ++d) {
    if (output_strides_[d]) {
      rows.layout.append({sizes_[d], {output_strides_[d]}});
    } else {
      rows.terms *= sizes_[d];
    }
  }
  return rows;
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
