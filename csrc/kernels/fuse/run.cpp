// The host's part of the evaluator: split, plan, launch, report.
#include "kernels/fuse/run.h"

#include <vector>

#include "kernels/api.h"
#include "kernels/core/report.h"

namespace fastops::fuse {
namespace {

Status launch_piece(const Piece& piece) {
  if (piece.plan.is_wide) return launch_pointwise<double, 8>(piece);
  if (piece.plan.elements == 8) return launch_pointwise<float, 8>(piece);
  return launch_pointwise<float, 16>(piece);
}

}  // namespace
}  // namespace fastops::fuse

namespace fastops::kernels {

Status evaluate(const Context& context, const fuse::Launch& launch, const fuse::Program& program,
                const CastRules& rules) {
  fuse::Problem problem(launch);
  if (problem.numel() == 0) return {};
  std::vector<fuse::Problem> waiting;
  for (bool is_first = true;; is_first = false) {
    while (const auto rest = problem.split_off()) waiting.push_back(*rest);
    const fuse::Plan plan = fuse::make_plan(problem, program, context);
    const Status status = fuse::launch_piece({problem, program, rules, plan, context});
    if (is_first && context.report) {
      write_report(context, "pointwise", fuse::describe(problem, program, plan), plan.grid,
                   waiting.empty() ? "" : " (first of several pieces)");
    }
    if (!status.ok() || waiting.empty()) return status;
    problem = waiting.back();
    waiting.pop_back();
  }
}

}  // namespace fastops::kernels
