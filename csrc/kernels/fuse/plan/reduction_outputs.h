// Totals: the steps that start and end them in a kernel, and the second pass over partial ones.
#pragma once

#include <vector>

#include "kernels/fuse/plan/row_groups.h"

namespace fastops::fuse {

// These set each gathered total's slot to the fold's neutral value.
std::vector<Step> opening_steps(const Problem& problem);

// These scale and cast what was gathered, where that is a whole total.
std::vector<Step> closing_steps(const Problem& problem);

// Whether the kernel's teams each finish their own part of a total.
bool needs_no_second_pass(const Problem& problem, const Teams& teams, const Operand& total);

// A dense temporary, which is folded into a total over the axes along which that has no stride.
class Partials {
 public:
  // For one kernel, which writes a value for each segment, or a row for each layer of teams.
  Partials(const Problem& problem, const Teams& teams, const Operand& total);
  // For the two parts of a problem that was cut, each of which writes a whole total.
  Partials(const Problem& problem, const Operand& total);

  Status allocate(const Context& context);

  // What to write in place of the total. Only a problem that was cut has a second part.
  Operand operand(int part = 0) const;

  Status fold(const Context& context, const CastRules& rules) const;

 private:
  explicit Partials(const Operand& total);
  int64_t add_axis(int64_t size, int64_t total_stride);  // Returns its stride here.
  Status fold_by_program(const Context& context, const CastRules& rules) const;

  Operand total_, written_;
  int rank_ = 0;
  int64_t count_ = 1;
  int64_t sizes_[kMaxAxes + 1], strides_[kMaxAxes + 1], total_strides_[kMaxAxes + 1];
};

}  // namespace fastops::fuse
