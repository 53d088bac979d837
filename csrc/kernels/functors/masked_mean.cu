// The mean of the terms that a mask picks.
#include "kernels/api.h"
#include "kernels/reduce/run.cuh"

namespace fastops::kernels {

template <typename T>
struct Picked {
  using In = T;
  using Monoid = reduce::Mean<Math<T>>;
  static constexpr reduce::Traits kTraits{.masked = true};

  FASTOPS_DEVICE typename Monoid::Value operator()(T x) const { return {widen(x), 1}; }
};

Status masked_mean(const Context& context, const TensorView& out, const TensorView& counts,
                   const TensorView& x, const TensorView& mask, uint64_t dims) {
  const reduce::Problem problem(out, x, dims, reduce::Result::kMean, mask, counts);
  return dispatch_float(
      x.dtype, [&](auto t) { return reduce::run(Picked<decltype(t)>{}, problem, context); });
}

}  // namespace fastops::kernels
