// The reduction engine: sums a functor's terms (see operands.cuh) with the kernels that the plan
// names. The order of additions depends only on the plan, so results repeat bit for bit.
#pragma once

#include "kernels/reduce/columns.cuh"
#include "kernels/reduce/direct.cuh"
#include "kernels/reduce/rows.cuh"
#include "kernels/reduce/slabs.cuh"

namespace fastops::reduce {

template <typename Op>
Status run_pass(const Op& op, const void* data, const Sink<Sum<Op>>& sink, bool has_second_pass,
                const Pass& pass, const Queue& queue) {
  const auto* in = static_cast<const typename Op::In*>(data);
  const Operands<Op> operands{op, {in, pass.extent}, sink, has_second_pass};
  switch (pass.kernel) {
    case Kernel::kDirect: return launch_direct(operands, pass, queue);
    case Kernel::kRows: return launch_rows(operands, pass, queue);
    case Kernel::kColumns: return launch_columns(operands, pass, queue);
    default: return launch_slabs(operands, pass, queue);
  }
}

template <typename Op>
Status run(const Op& op, const Call& call) {
  using S = Sum<Op>;
  const Problem& problem = call.problem;
  const Plan& plan = call.plan;
  const Sink<S> result{problem.out, static_cast<S>(problem.scale), problem.out_dtype};
  if (!plan.second) return run_pass(op, problem.in, result, false, plan.first, call.queue);

  const Sink<S> partials{call.partials, 1, accumulator_of(problem.in_dtype)};
  const Status status = run_pass(op, problem.in, partials, true, plan.first, call.queue);
  if (status != kSuccess) return status;
  return run_pass(Widen<S>{}, call.partials, result, false, *plan.second, call.queue);
}

}  // namespace fastops::reduce
