// Totals: the steps that start and end them in a kernel, and the second pass over partial ones.
#pragma once

#include <vector>

#include "kernels/fuse/plan/row_groups.h"

namespace fastops::fuse {

// These set each gathered total's slot to the fold's neutral value.
std::vector<Step> prologue(const Problem& problem);

// These scale and cast what was gathered, where that is a whole total.
std::vector<Step> epilogue(const Problem& problem);

// Whether the kernel's row groups each finish their own part of a total.
bool needs_no_second_pass(const Problem& problem, const RowGroups& row_groups,
                          const Operand& reduction);

// A dense temporary, which is folded into a total over the axes along which that has no stride.
class Partials {
 public:
  // For one kernel, which writes a value for each segment, or a row for each split of row groups.
  Partials(const Problem& problem, const RowGroups& row_groups, const Operand& reduction);
  // For the two parts of a problem that was cut, each of which writes a whole total.
  Partials(const Problem& problem, const Operand& reduction);

  Status allocate(const Context& context);

  // What to write in place of the total. Only a problem that was cut has a second part.
  Operand operand(int part = 0) const;

  Status reduce(const Context& context) const;

 private:
  explicit Partials(const Operand& reduction);
  int64_t add_axis(int64_t size, int64_t output_stride);  // Returns its stride here.

  Operand output_, written_;
  int rank_ = 0;
  int64_t count_ = 1;
  int64_t sizes_[kMaxAxes + 1], strides_[kMaxAxes + 1], output_strides_[kMaxAxes + 1];
};

}  // namespace fastops::fuse
