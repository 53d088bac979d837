// The reduction engine: sums a functor's terms (see functor.cuh) with the kernels that the plan
// names. The order of additions depends only on the plan, so results repeat bit for bit.
#pragma once

#include "kernels/reduce/columns.cuh"
#include "kernels/reduce/direct.cuh"
#include "kernels/reduce/rows.cuh"
#include "kernels/reduce/short_rows.cuh"
#include "kernels/reduce/slabs.cuh"
#include "kernels/reduce/warp_rows.cuh"

namespace fastops::reduce {

// The kernels that read the input as a flat run take no mask.
template <typename Functor, typename KernelPlan>
constexpr bool is_compiled() {
  return !kIsMasked<Functor> || std::is_same_v<KernelPlan, DirectPlan> ||
         std::is_same_v<KernelPlan, RowsPlan> || std::is_same_v<KernelPlan, ColumnsPlan>;
}

template <typename Functor>
Status launch_pass(const Operands<Functor>& operands, const Pass& pass, const Context& context) {
  const auto launch_if_compiled = [&]<typename KernelPlan>(const KernelPlan& kernel) -> Status {
    if constexpr (is_compiled<Functor, KernelPlan>()) {
      return launch_kernel(kernel, operands, pass, context);
    } else {
      return kNotCompiled;
    }
  };
  return std::visit(launch_if_compiled, pass.kernel);
}

// Every op shares the second pass's kernels. Those for float and double are instantiated
// with the sum of those dtypes, which has them anyway.
template <typename S>
Status add_partials(const Job& job) {
  const Pass& pass = *job.plan.second;
  const Span<S, int64_t> partials{static_cast<const S*>(job.partials), pass.extent};
  return launch_pass<Widen<S>>({{}, false, partials, Sink<S>::for_result(job.problem)}, pass,
                               job.context);
}
extern template Status add_partials<float>(const Job&);
extern template Status add_partials<double>(const Job&);

template <typename Functor>
Status launch_job(const Functor& functor, const Job& job) {
  using S = Sum<Functor>;
  const Problem& problem = job.problem;
  const Pass& first = job.plan.first;
  const bool has_second_pass = job.plan.second.has_value();
  const Operands<Functor> operands{
      functor,
      has_second_pass,
      {static_cast<const typename Functor::In*>(problem.in), first.extent},
      has_second_pass ? Sink<S>::for_partials(job) : Sink<S>::for_result(problem),
      problem.mask};
  const Status status = launch_pass(operands, first, job.context);
  return status.ok() && has_second_pass ? add_partials<S>(job) : status;
}

template <typename Functor>
Status run(const Functor& functor, const Problem& problem, const Context& context) {
  const FunctorInfo info{sizeof(Sum<Functor>), !std::is_arithmetic_v<Sum<Functor>>};
  return run_job(problem, info, context, [&](const Job& job) { return launch_job(functor, job); });
}

}  // namespace fastops::reduce
