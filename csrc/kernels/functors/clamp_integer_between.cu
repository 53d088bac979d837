// Clamping integers to tensors.
#include "kernels/api.h"
#include "kernels/map/run.cuh"

namespace fastops::kernels {

template <typename T>
struct ClampIntegerBetween {
  using Out = T;
  using Inputs = std::tuple<T, T, T>;
  static constexpr map::Traits kTraits{};
  TensorBounds bounds;

  FASTOPS_DEVICE T operator()(T x, T low, T high) const {
    if (bounds.has_low) x = at_least(x, low);
    return bounds.has_high ? at_most(x, high) : x;
  }
};

Status clamp_integer_between(const Context& context, const TensorView& out, const TensorView& x,
                             const TensorView& low, const TensorView& high,
                             const TensorBounds& bounds) {
  map::Problem problem(out, {&x, &low, &high});
  return dispatch_integer(x.dtype, [&](auto t) {
    return map::run(ClampIntegerBetween<decltype(t)>{bounds}, problem, context);
  });
}

}  // namespace fastops::kernels
