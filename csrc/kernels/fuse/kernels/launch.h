// What run.cpp asks of the files that hold the kernels.
#pragma once

#include "kernels/fuse/plan/plan.h"
#include "kernels/fuse/plan/reduction_outputs.h"

namespace fastops::fuse {

// Whether a launch should ask for a specialized kernel. If it asks, it replaces the reason here.
inline bool is_worth_specializing(const Context& context, int64_t numel) {
  if (!context.specializer) return false;
  if (context.report) context.report->why_not_specialized = "it has too few elements to gain";
  return numel >= context.specializer->least_elements;
}

struct Piece {
  const Problem& problem;
  const Program& program;
  CastRules rules;
  const Plan& plan;
  const Context& context;
  bool may_be_specialized;
};

// Each is instantiated in a file of its own, since each takes long to compile.
template <typename Word, int E>
Status launch_pointwise(const Piece& piece);
template <typename Word, int E>
Status launch_rows(const Piece& piece);
Status launch_long_rows(const Piece& piece);
Status launch_channels(const Piece& piece);
Status launch_scalar(const Piece& piece);

// Finishes all of the channels kernel's sums in one launch.
Status launch_second_pass(std::span<const Partials> pending, const Context& context);

}  // namespace fastops::fuse
