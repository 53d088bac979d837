// (clamp(up) + up_bias) * g * sigmoid(alpha * g), where g is the clamped gate.
#pragma once

#include "kernels/functors/fused_clamp.cuh"
#include "kernels/map/functor.cuh"

namespace fastops::kernels {

template <typename T>
struct Gated {
  using Out = T;
  using Inputs = std::tuple<T, T>;
  using M = Math<T>;
  static constexpr map::Traits kTraits{.compiles = map::Compiles::kNoTiles};
  FusedClamp<M> gates, ups;
  M alpha, up_bias;
  bool all_pass;

  explicit Gated(const Swiglu& a)
      : gates(a.gate_bounds),
        ups(a.up_bounds),
        alpha(a.alpha),
        up_bias(a.up_bias),
        all_pass(a.passes_everywhere) {}

  // An exact division and exponential would take a 16-bit element's whole instruction budget.
  FASTOPS_DEVICE M sigmoid(M g) const {
    if constexpr (sizeof(T) == 2) {
      constexpr float kLog2E = 1.442695041f;
      return approximate_reciprocal(1 + approximate_exp2(-kLog2E * alpha * g));
    } else {
      return 1 / (1 + exp(-(alpha * g)));
    }
  }

  FASTOPS_DEVICE M operator()(T gate, T up) const {
    const M g = minimum(widen(gate), gates.high);
    return (ups.clamp(widen(up)) + up_bias) * (g * sigmoid(g));
  }

  // With respect to the gate, then to up.
  FASTOPS_DEVICE Vec<M, 2> gradients(T grad, T gate, T up) const {
    const M g = minimum(widen(gate), gates.high), s = sigmoid(g), swish = g * s;
    const M of_gate =
        widen(grad) * (ups.clamp(widen(up)) + up_bias) * (s + alpha * swish * (1 - s));
    const M of_up = widen(grad) * swish;
    return Vec<M, 2>::generate([&](int i) {
      return i == 0 ? (all_pass | (widen(gate) <= gates.pass_high) ? of_gate : 0)
                    : (all_pass | ups.passes(widen(up)) ? of_up : 0);
    });
  }
};

// A gate and its up, as one element.
template <typename T>
using Packed = Bits<2 * sizeof(T)>;

}  // namespace fastops::kernels
