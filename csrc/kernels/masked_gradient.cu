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
  template <int N>
  FASTOPS_DEVICE Vec<T, N> operator()(const Site& site, Vec<T, N> grad) const {
    if (slope != 1) grad = transform<T>([&](T g) { return widen(g) * slope; }, grad);
    grad.keep(site.mask_bits);
    return grad;
  }
};

Status masked_gradient(DType dtype, double slope, const map::Call& call) {
  return dispatch_float(dtype, [&](auto t) {
    using T = decltype(t);
    return map::run(MaskedGradient<T>{{}, static_cast<Math<T>>(slope)}, call);
  });
}

}  // namespace fastops::kernels
