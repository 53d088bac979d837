// The mean of the terms that a mask picks, and its backward.
#include "kernels/kernels.h"
#include "kernels/map/map.cuh"
#include "kernels/reduce/reduce.cuh"

namespace fastops::kernels {

template <typename T>
struct Picked : reduce::Widen<T>, reduce::Masked {};

template <typename T>
struct ZeroUnless : map::SeldomTransposed {
  using Out = T;
  using Inputs = std::tuple<T, uint8_t>;

  FASTOPS_DEVICE T operator()(T x, uint8_t flag) const { return flag ? x : 0; }
};

Status masked_mean(const reduce::Call& call) {
  return dispatch_float(call.problem.in_dtype,
                        [&](auto t) { return reduce::run(Picked<decltype(t)>{}, call); });
}

Status zero_unless(DType dtype, const map::Call& call) {
  return dispatch_float(dtype,
                        [&](auto t) { return map::run(ZeroUnless<Bits<sizeof(t)>>{}, call); });
}

}  // namespace fastops::kernels
