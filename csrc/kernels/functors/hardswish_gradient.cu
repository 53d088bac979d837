// hardswish's backward, in PyTorch's order of operations so that it rounds alike.
#include "kernels/api.h"
#include "kernels/map/run.cuh"

namespace fastops::kernels {

template <typename T>
struct HardswishGradient {
  using Out = T;
  using Inputs = std::tuple<T, T>;
  static constexpr map::Traits kTraits{};

  FASTOPS_DEVICE Math<T> operator()(T grad, T input) const {
    const Math<T> x = widen(input);
    const Math<T> slope = x < 3 ? third_of(x) + 0.5f : 1;
    return x <= -3 ? 0 : widen(grad) * slope;
  }

  // The correctly rounded x / 3 (Markstein's correction), without a division's slow path.
  static FASTOPS_DEVICE Math<T> third_of(Math<T> x) {
    constexpr Math<T> kThird = Math<T>{1} / 3;
    const Math<T> estimate = x * kThird;
    return fma(fma(Math<T>{-3}, estimate, x), kThird, estimate);
  }
};

Status hardswish_gradient(const Context& context, const TensorView& out, const TensorView& grad,
                          const TensorView& x) {
  map::Problem problem(out, {&grad, &x});
  return dispatch_float(x.dtype, [&](auto t) {
    return map::run(HardswishGradient<decltype(t)>{}, problem, context);
  });
}

}  // namespace fastops::kernels
