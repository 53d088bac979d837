#include "kernels/map/run.h"

#include <vector>

#include "kernels/core/report.h"
#include "kernels/map/split.h"

namespace fastops::map {

Status run_pieces(Problem& problem, CompiledKernels compiled, const Context& context,
                  const std::function<Status(const Piece&)>& launch) {
  if (!problem.has_work()) return problem.declined;
  std::vector<Problem> waiting;
  for (bool is_first = true;; is_first = false) {
    while (const auto rest = split_off(problem)) waiting.push_back(*rest);
    problem.detach_sides();
    const Plan plan = make_plan(problem, compiled, context);
    const Status status = launch({problem, plan, context});
    if (is_first && context.report) {
      write_report(context, kernel_name(plan), describe(problem, plan), plan.grid,
                   waiting.empty() ? "" : " (first of several pieces)");
    }
    if (!status.ok() || waiting.empty()) return status;
    problem = waiting.back();
    waiting.pop_back();
  }
}

}  // namespace fastops::map
