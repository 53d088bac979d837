// clamped_swiglu's forward.
#include "kernels/api.h"
#include "kernels/functors/swiglu.cuh"
#include "kernels/map/run.cuh"

namespace fastops::kernels {

template <typename T>
struct PackedGated {
  using Out = T;
  using Inputs = std::tuple<Packed<T>>;
  static constexpr map::Traits kTraits{.compiles = map::Compiles::kNoTiles};
  Gated<T> gated;

  FASTOPS_DEVICE Math<T> operator()(Packed<T> bits) const {
    const auto both = bit_cast<Vec<T, 2>>(bits);
    return gated(both[0], both[1]);
  }
};

Status swiglu(const Context& context, const TensorView& out, const TensorView& gate,
              const TensorView& up, const Swiglu& options) {
  map::Problem problem(out, {&gate, &up});
  return dispatch_float(
      out.dtype, [&](auto t) { return map::run(Gated<decltype(t)>(options), problem, context); });
}

Status packed_swiglu(const Context& context, const TensorView& out, const TensorView& pairs,
                     const Swiglu& options) {
  map::Problem problem(out, {&pairs});
  return dispatch_float(out.dtype, [&](auto t) {
    using T = decltype(t);
    return map::run(PackedGated<T>{Gated<T>(options)}, problem, context);
  });
}

}  // namespace fastops::kernels
