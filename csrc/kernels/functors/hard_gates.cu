// hardsigmoid and hardswish, in PyTorch's order of operations so that they round alike.
#include "kernels/api.h"
#include "kernels/map/run.cuh"

namespace fastops::kernels {

template <typename M>
FASTOPS_DEVICE M gate_times_six(M x) {
  return minimum(maximum(x + 3, M{0}), M{6});
}

template <typename T>
struct Hardsigmoid {
  using Out = T;
  using Inputs = std::tuple<T>;
  static constexpr map::Traits kTraits{.takes = map::Takes::kPositionAndVectors,
                                       .saved_bits = map::BitsUse::kWrites,
                                       .compiles = map::Compiles::kNoTiles};

  template <int N>
  FASTOPS_DEVICE Vec<T, N> operator()(map::Position& position, const Vec<T, N>& in) const {
    if (position.has_saved_bits)
      position.saved_bits = test_elements([](T x) { return fabs(widen(x)) < 3; }, in);
    return transform<T>([](T x) { return gate_times_six(widen(x)) * kOneSixth; }, in);
  }
};

template <typename T>
struct Hardswish {
  using Out = T;
  using Inputs = std::tuple<T>;
  static constexpr map::Traits kTraits{.compiles = map::Compiles::kNoTiles};

  FASTOPS_DEVICE Math<T> operator()(T x) const {
    return widen(x) * gate_times_six(widen(x)) * kOneSixth;
  }
};

Status hardsigmoid(const Context& context, const TensorView& out, const TensorView& bits,
                   const TensorView& x) {
  map::Problem problem(out, {&x});
  problem.write_bits(bits);
  return dispatch_float(
      x.dtype, [&](auto t) { return map::run(Hardsigmoid<decltype(t)>{}, problem, context); });
}

Status hardswish(const Context& context, const TensorView& out, const TensorView& x) {
  map::Problem problem(out, {&x});
  return dispatch_float(
      x.dtype, [&](auto t) { return map::run(Hardswish<decltype(t)>{}, problem, context); });
}

}  // namespace fastops::kernels
