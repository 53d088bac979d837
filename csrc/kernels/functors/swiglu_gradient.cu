// clamped_swiglu's backward.
#include "kernels/api.h"
#include "kernels/functors/swiglu.cuh"
#include "kernels/map/run.cuh"

namespace fastops::kernels {

template <typename T>
struct GatedGradient {
  using Out = T;
  using Inputs = std::tuple<T, T, T>;
  static constexpr map::Traits kTraits{.takes = map::Takes::kVectors,
                                       .has_second_output = true,
                                       .compiles = map::Compiles::kNoTiles};
  Gated<T> gated;

  template <int N>
  FASTOPS_DEVICE map::TwoOutputs<T, N> operator()(const Vec<T, N>& grad, const Vec<T, N>& gate,
                                                  const Vec<T, N>& up) const {
    const auto part = [&](int which) {
      return Vec<T, N>::generate(
          [&](int i) { return gated.gradients(grad[i], gate[i], up[i])[which]; });
    };
    return {part(0), part(1)};
  }
};

template <typename T>
struct PackedGatedGradient {
  using Out = Packed<T>;
  using Inputs = std::tuple<T, Packed<T>>;
  static constexpr map::Traits kTraits{.compiles = map::Compiles::kNoTiles};
  Gated<T> gated;

  FASTOPS_DEVICE Out operator()(T grad, Packed<T> bits) const {
    const auto both = bit_cast<Vec<T, 2>>(bits);
    return bit_cast<Out>(
        transform<T>([](Math<T> g) { return g; }, gated.gradients(grad, both[0], both[1])));
  }
};

Status swiglu_gradient(const Context& context, const TensorView& of_gate, const TensorView& of_up,
                       const TensorView& grad, const TensorView& gate, const TensorView& up,
                       const Swiglu& options) {
  map::Problem problem(of_gate, {&grad, &gate, &up});
  problem.add_second_output(of_up);
  return dispatch_float(grad.dtype, [&](auto t) {
    using T = decltype(t);
    return map::run(GatedGradient<T>{Gated<T>(options)}, problem, context);
  });
}

Status packed_swiglu_gradient(const Context& context, const TensorView& of_pairs,
                              const TensorView& grad, const TensorView& pairs,
                              const Swiglu& options) {
  map::Problem problem(of_pairs, {&grad, &pairs});
  return dispatch_float(grad.dtype, [&](auto t) {
    using T = decltype(t);
    return map::run(PackedGatedGradient<T>{Gated<T>(options)}, problem, context);
  });
}

}  // namespace fastops::kernels
