// The backward of every op that saves a bit mask.
#include "kernels/kernels.h"
#include "kernels/map/map.cuh"

namespace fastops::kernels {

template <typename T>
struct MaskedGradient : map::ReadsMask {
  using Out = T;
  using Inputs = std::tuple<T>;
  Math<T> slope;

  // A select and not a product, so that an infinite gradient gives 0 where it is masked.
  FASTOPS_DEVICE T operator()(bool passes, T grad) const {
    return narrow<T>(passes ? widen(grad) * slope : 0);
  }
};

Status masked_gradient(DType dtype, double slope, const map::Call& call) {
  return dispatch_float(dtype, [&](auto t) {
    using T = decltype(t);
    return map::run(MaskedGradient<T>{{}, static_cast<Math<T>>(slope)}, call);
  });
}

}  // namespace fastops::kernels
