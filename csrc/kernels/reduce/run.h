// The host's part of the reduction engine: plan, borrow scratch, launch, report.
#pragma once

#include <functional>

#include "kernels/reduce/plan.h"

namespace fastops::reduce {

// All that a reduction's launches need, beside its functor.
struct Job {
  const Problem& problem;
  const Plan& plan;
  const Context& context;
  void* partials;
};

// run.cuh supplies `launch` for a functor.
Status run_job(const Problem& problem, FunctorInfo functor, const Context& context,
               const std::function<Status(const Job&)>& launch);

}  // namespace fastops::reduce
