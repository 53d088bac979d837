// Outputs that are reductions: the steps around a kernel's main loop, and the second pass.
#pragma once

#include <vector>

#include "kernels/fuse/plan/channel_blocks.h"
#include "kernels/fuse/plan/problem.h"
#include "kernels/fuse/plan/row_groups.h"

namespace fastops::fuse {

// Steps that set each accumulator to its reduction's identity.
std::vector<Step> prologue(const Problem& problem);

// Steps that scale and cast each reduction output whose slot holds a final result.
std::vector<Step> epilogue(std::span<const Operand> operands);

// Whether no row group, or no thread, sees all the terms of an element of output `k`.
bool needs_second_pass(const Problem& problem, const RowGroups& groups, int k);
bool needs_second_pass(const Problem& problem, const ChannelBlocks& blocks, int k);

// Partial results that are dense, with the terms of each element of the output side by side.
struct PartialRows {
  Operand partials, output;
  int terms;
  Layout layout;  // Of the output.
};

// A dense temporary that takes the place of output `k`. The reduction engine then reduces it into
// that output.
class Partials {
 public:
  // For one kernel, which writes a value for each segment of a row, or a row for each split.
  Partials(const Problem& problem, const RowGroups& groups, int k);
  // For the channels kernel, which writes rows of terms.
  Partials(const Problem& problem, const ChannelBlocks& blocks, int k);
  // For the two pieces of a problem that was cut along a reduced axis.
  Partials(const Problem& problem, int k);

  Status allocate(const Context& context);

  // Has the problem write here. Only a problem that was cut has a second piece.
  void redirect(Problem& problem, int piece = 0) const;

  Status reduce(const Context& context) const;

  // Those of the channels kernel, for its own second pass.
  PartialRows as_rows() const;

 private:
  Partials(int k, const Operand& output);
  int64_t add_dim(int64_t size, int64_t output_stride);  // Returns its stride here.

  int k_;
  Operand output_, written_;
  int64_t written_strides_[kMaxAxes] = {};  // Along the problem's axes.
  int rank_ = 0;
  int64_t count_ = 1;
  int64_t sizes_[kMaxAxes + 1], strides_[kMaxAxes + 1], output_strides_[kMaxAxes + 1];
};

}  // namespace fastops::fuse
