// masked_mean's backward.
#include "kernels/api.h"
#include "kernels/map/run.cuh"

namespace fastops::kernels {

template <typename T>
struct ZeroUnless {
  using Out = T;
  using Inputs = std::tuple<T, uint8_t>;
  static constexpr map::Traits kTraits{.compiles = map::Compiles::kNoTiles};

  FASTOPS_DEVICE T operator()(T x, uint8_t flag) const { return flag ? x : 0; }
};

Status zero_unless(const Context& context, const TensorView& out, const TensorView& x,
                   const TensorView& mask) {
  map::Problem problem(out, {&x, &mask});
  return dispatch_float(
      x.dtype, [&](auto t) { return map::run(ZeroUnless<Bits<sizeof(t)>>{}, problem, context); });
}

}  // namespace fastops::kernels
