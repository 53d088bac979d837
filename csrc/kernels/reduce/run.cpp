#include "kernels/reduce/run.h"

#include "kernels/core/report.h"

namespace fastops::reduce {

Status run_job(const Problem& problem, FunctorInfo functor, const Context& context,
               const std::function<Status(const Job&)>& launch) {
  if (!problem.has_work()) return problem.declined;
  if (!can_plan(problem)) return "the layout needs a counter past 2^31";
  const Plan plan = make_plan(problem, functor, context);
  void* partials = nullptr;
  if (plan.second) {
    partials = context.scratch->allocate(plan.partials * functor.value_width);
    if (!partials) return kNoScratch;
  }
  if (context.report)
    write_report(context, name_of(kernel_of(plan.first)), describe(plan), plan.first.grid);
  return launch({problem, plan, context, partials});
}

}  // namespace fastops::reduce
