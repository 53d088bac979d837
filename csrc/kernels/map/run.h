// The host's part of the elementwise engine: split, plan, launch, report.
#pragma once

#include <functional>

#include "kernels/map/plan.h"

namespace fastops::map {

// All that one launch needs, beside its functor.
struct Piece {
  const Problem& problem;
  const Plan& plan;
  const Context& context;
};

// Uses the problem up. run.cuh supplies `launch` for a functor.
Status run_pieces(Problem& problem, CompiledKernels compiled, const Context& context,
                  const std::function<Status(const Piece&)>& launch);

}  // namespace fastops::map
