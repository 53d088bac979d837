// The backward of every op that saves one bit per element.
#include "kernels/api.h"
#include "kernels/map/run.cuh"

namespace fastops::kernels {

template <typename T>
struct GradientFromBits {
  using Out = T;
  using Inputs = std::tuple<T>;
  static constexpr map::Traits kTraits{.takes = map::Takes::kPositionAndVectors,
                                       .saved_bits = map::BitsUse::kReads};
  Math<T> slope;

  // A select and not a product, so that an infinite gradient gives 0 where it is stopped.
  template <int N>
  FASTOPS_DEVICE Vec<T, N> operator()(const map::Position& position, Vec<T, N> grad) const {
    if (slope != 1) grad = transform<T>([&](T g) { return widen(g) * slope; }, grad);
    grad.keep(position.saved_bits);
    return grad;
  }
};

Status gradient_from_bits(const Context& context, const TensorView& out, const TensorView& bits,
                          const TensorView& grad, double slope) {
  map::Problem problem(out, {&grad});
  problem.read_bits(bits);
  return dispatch_float(grad.dtype, [&](auto t) {
    using T = decltype(t);
    return map::run(GradientFromBits<T>{static_cast<Math<T>>(slope)}, problem, context);
  });
}

}  // namespace fastops::kernels
