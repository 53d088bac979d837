// (clamp(up) + up_bias) * g * sigmoid(alpha * g), where g is the clamped gate.
#include "kernels/common/limits.cuh"
#include "kernels/map/map.cuh"

namespace fastops::kernels {

template <typename T>
struct Gated : map::SeldomTransposed {
  using Out = T;
  using Inputs = std::tuple<T, T>;
  using M = Math<T>;
  Limits<M> gates, ups;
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

template <typename T>
struct GatedGradient : map::WritesTwins, map::SeldomTransposed {
  using Out = T;
  using Inputs = std::tuple<T, T, T>;
  Gated<T> gated;

  template <int N>
  FASTOPS_DEVICE map::Twins<T, N> operator()(const Vec<T, N>& grad, const Vec<T, N>& gate,
                                             const Vec<T, N>& up) const {
    const auto part = [&](int which) {
      return Vec<T, N>::generate(
          [&](int i) { return gated.gradients(grad[i], gate[i], up[i])[which]; });
    };
    return {part(0), part(1)};
  }
};

template <typename T>
using Packed = Bits<2 * sizeof(T)>;

template <typename T>
struct PackedGated : map::SeldomTransposed {
  using Out = T;
  using Inputs = std::tuple<Packed<T>>;
  Gated<T> gated;

  FASTOPS_DEVICE Math<T> operator()(Packed<T> bits) const {
    const auto both = bit_cast<Vec<T, 2>>(bits);
    return gated(both[0], both[1]);
  }
};

template <typename T>
struct PackedGatedGradient : map::SeldomTransposed {
  using Out = Packed<T>;
  using Inputs = std::tuple<T, Packed<T>>;
  Gated<T> gated;

  FASTOPS_DEVICE Out operator()(T grad, Packed<T> bits) const {
    const auto both = bit_cast<Vec<T, 2>>(bits);
    return bit_cast<Out>(
        transform<T>([](Math<T> g) { return g; }, gated.gradients(grad, both[0], both[1])));
  }
};

Status clamped_swiglu(const Swiglu& a, const map::Call& call) {
  return dispatch_float(a.dtype, [&](auto t) {
    const Gated<decltype(t)> gated(a);
    return a.is_packed ? map::run(PackedGated<decltype(t)>{{}, gated}, call)
                       : map::run(gated, call);
  });
}

Status clamped_swiglu_gradient(const Swiglu& a, const map::Call& call) {
  return dispatch_float(a.dtype, [&](auto t) {
    const Gated<decltype(t)> gated(a);
    return a.is_packed ? map::run(PackedGatedGradient<decltype(t)>{{}, gated}, call)
                       : map::run(GatedGradient<decltype(t)>{{}, {}, gated}, call);
  });
}

}  // namespace fastops::kernels
