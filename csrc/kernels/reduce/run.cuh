// The reduction engine: reduces a functor's terms (see functor.cuh) with the kernels that the plan
// names. The order of combining depends only on the plan, so results repeat bit for bit.
#pragma once

#include "kernels/reduce/columns.cuh"
#include "kernels/reduce/direct.cuh"
#include "kernels/reduce/rows.cuh"
#include "kernels/reduce/short_rows.cuh"
#include "kernels/reduce/slabs.cuh"
#include "kernels/reduce/warp_rows.cuh"

namespace fastops::reduce {

template <typename Functor>
constexpr bool is_compiled(Kernel kernel) {
  if (kernel == Kernel::kRows || kernel == Kernel::kColumns) return true;
  // The kernels that read the input as a flat run take no mask.
  return !Functor::kTraits.is_basic && (kernel == Kernel::kDirect || !kIsMasked<Functor>);
}

template <typename Functor>
Status launch_pass(const Operands<Functor>& operands, const Pass& pass, const Context& context) {
  const auto launch_if_compiled = [&]<typename KernelPlan>(const KernelPlan& kernel) -> Status {
    if constexpr (is_compiled<Functor>(KernelPlan::kKernel)) {
      return launch_kernel(kernel, operands, pass, context);
    } else {
      return kNotCompiled;
    }
  };
  return std::visit(launch_if_compiled, pass.kernel);
}

// Ops with one monoid share the second pass's kernels. Those for sums of float and double are
// instantiated with the plain sum of those dtypes, which has them anyway.
template <typename Functor>
Status reduce_partials(const Job& job) {
  using V = Value<Functor>;
  const Pass& pass = *job.plan.second;
  const Span<V, int64_t> partials{static_cast<const V*>(job.partials), pass.extent};
  const auto out = Sink<MonoidOf<Functor>>::for_result(job.problem);
  return launch_pass<Functor>({{}, false, partials, out}, pass, job.context);
}
extern template Status reduce_partials<Plain<float>>(const Job&);
extern template Status reduce_partials<Plain<double>>(const Job&);

template <typename Functor>
Status launch_job(const Functor& functor, const Job& job) {
  using M = MonoidOf<Functor>;
  const Problem& problem = job.problem;
  const Pass& first = job.plan.first;
  const bool has_second_pass = job.plan.second.has_value();
  const Operands<Functor> operands{
      functor,
      has_second_pass,
      {static_cast<const typename Functor::In*>(problem.in), first.extent},
      has_second_pass ? Sink<M>::for_partials(job) : Sink<M>::for_result(problem),
      problem.mask};
  const Status status = launch_pass(operands, first, job.context);
  if (!status.ok() || !has_second_pass) return status;
  return reduce_partials<Plain<Value<Functor>, M, Functor::kTraits.is_basic>>(job);
}

template <typename Functor>
Status run(const Functor& functor, const Problem& problem, const Context& context) {
  using V = Value<Functor>;
  const FunctorInfo info{sizeof(V), !std::is_arithmetic_v<V>, Functor::kTraits.is_basic};
  return run_job(problem, info, context, [&](const Job& job) { return launch_job(functor, job); });
}

}  // namespace fastops::reduce
