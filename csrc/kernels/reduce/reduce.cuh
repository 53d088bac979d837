// The reduction engine: sums a functor's terms (see operands.cuh) with the kernels that the plan
// names. The order of additions depends only on the plan, so results repeat bit for bit.
#pragma once

#include "kernels/reduce/columns.cuh"
#include "kernels/reduce/direct.cuh"
#include "kernels/reduce/rows.cuh"
#include "kernels/reduce/short_rows.cuh"
#include "kernels/reduce/slabs.cuh"
#include "kernels/reduce/warp_rows.cuh"

namespace fastops::reduce {

template <typename Op>
Status run_pass(const Operands<Op>& operands, const Pass& pass, const Queue& queue) {
  if constexpr (!kIsMasked<Op>) {
    if (pass.kernel == Kernel::kShortRows) return launch_short_rows(operands, pass, queue);
    if (pass.kernel == Kernel::kWarpRows) return launch_warp_rows(operands, pass, queue);
    if (pass.kernel == Kernel::kSlabs) return launch_slabs(operands, pass, queue);
  }
  switch (pass.kernel) {
    case Kernel::kDirect: return launch_direct(operands, pass, queue);
    case Kernel::kRows: return launch_rows(operands, pass, queue);
    default: return launch_columns(operands, pass, queue);
  }
}

// Every op shares the second pass's kernels.
template <typename S>
Status add_partials(const Call& call) {
  const Pass& pass = *call.plan.second;
  const Span<S, int64_t> partials{static_cast<const S*>(call.partials), pass.extent};
  return run_pass<Widen<S>>({{}, false, partials, Sink<S>::for_result(call.problem)}, pass,
                            call.queue);
}
extern template Status add_partials<float>(const Call&);
extern template Status add_partials<double>(const Call&);

template <typename Op>
Status run(const Op& op, const Call& call) {
  using S = Sum<Op>;
  const Problem& problem = call.problem;
  const Pass& first = call.plan.first;
  const bool has_second_pass = call.plan.second.has_value();
  const Operands<Op> operands{
      op,
      has_second_pass,
      {static_cast<const typename Op::In*>(problem.in), first.extent},
      has_second_pass ? Sink<S>::for_partials(call) : Sink<S>::for_result(problem),
      problem.mask};
  const Status status = run_pass(operands, first, call.queue);
  return status == kSuccess && has_second_pass ? add_partials<S>(call) : status;
}

}  // namespace fastops::reduce
