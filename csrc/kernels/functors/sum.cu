// sum and mean, which differ only in a final scale.
#include "kernels/api.h"
#include "kernels/functors/reorder.h"
#include "kernels/functors/scaling.h"
#include "kernels/reduce/run.cuh"

namespace fastops::reduce {
// Here, because summing float and double has these kernels anyway.
template Status reduce_partials<Plain<float>>(const Job&);
template Status reduce_partials<Plain<double>>(const Job&);
}  // namespace fastops::reduce

namespace fastops::kernels {

static Status add_up(const reduce::Problem& whole, const Context& context) {
  return run_in_best_order(whole, context, [&](const reduce::Problem& problem) {
    return dispatch_float(problem.in_dtype, [&](auto t) {
      return reduce::run(reduce::Plain<decltype(t)>{}, problem, context);
    });
  });
}

static Status add_up_or_scale(const reduce::Problem& problem, const Context& context) {
  const bool is_elementwise = problem.has_work() && !reduce::reduced_dims(problem.layout) &&
                              problem.in_dtype == problem.out_dtype;
  return is_elementwise ? scale_single_terms(problem, context) : add_up(problem, context);
}

Status sum(const Context& context, const TensorView& out, const TensorView& x, uint64_t dims) {
  return add_up_or_scale({out, x, dims, reduce::Result::kSum}, context);
}

Status scaled_sum(const Context& context, const TensorView& out, const TensorView& x, uint64_t dims,
                  double scale) {
  reduce::Problem problem(out, x, dims, reduce::Result::kSum);
  problem.scale *= scale;
  return add_up(problem, context);
}

Status mean(const Context& context, const TensorView& out, const TensorView& x, uint64_t dims) {
  return add_up_or_scale({out, x, dims, reduce::Result::kMean}, context);
}

}  // namespace fastops::kernels
