// Maxima, minima and sums of integers: the second pass of the evaluator's reduction outputs.
#include "kernels/api.h"
#include "kernels/reduce/run.cuh"

namespace fastops::kernels {

template <typename T>
static Status reduce_as(ReduceOp op, const reduce::Problem& problem, const Context& context) {
  const auto run = [&]<typename M>(M) {
    return reduce::run(reduce::Plain<T, M, /*kIsBasic=*/true>{}, problem, context);
  };
  if constexpr (std::is_integral_v<T>) {
    if (op == ReduceOp::kSum) return run(Sum<T>{});
  }
  return op == ReduceOp::kMaximum ? run(Max<T>{}) : run(Min<T>{});
}

Status reduce_exactly(const Context& context, const TensorView& out, const TensorView& x,
                      uint64_t dims, ReduceOp op) {
  const reduce::Problem problem(out, x, dims, reduce::Result::kOther);
  if (x.dtype == DType::kInt64) return reduce_as<int64_t>(op, problem, context);
  return x.dtype == DType::kFloat64 ? reduce_as<double>(op, problem, context)
                                    : reduce_as<float>(op, problem, context);
}

}  // namespace fastops::kernels
