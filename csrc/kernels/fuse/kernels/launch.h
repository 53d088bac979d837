// What run.cpp asks of the files that hold the kernels.
#pragma once

#include "kernels/fuse/plan/plan.h"

namespace fastops::fuse {

struct Piece {
  const Problem& problem;
  const Program& program;
  CastRules rules;
  const Plan& plan;
  const Context& context;
};

// Each is instantiated in a file of its own, since each takes long to compile.
template <typename Word, int E>
Status launch_pointwise(const Piece& piece);
template <typename Word, int E>
Status launch_rows(const Piece& piece);
Status launch_long_rows(const Piece& piece);
Status launch_scalar(const Piece& piece);

}  // namespace fastops::fuse
