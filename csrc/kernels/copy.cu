// Copies within one dtype, which move bits and so need one kernel per width.
#include "kernels/kernels.h"
#include "kernels/map/map.cuh"

namespace fastops::kernels {

template <typename T>
struct Copy : map::TakesVectors {
  using Out = T;
  using Inputs = std::tuple<T>;

  template <int N>
  FASTOPS_DEVICE Vec<T, N> operator()(const Vec<T, N>& x) const {
    return x;
  }
};

Status copy(const map::Call& call) {
  return dispatch_width(call.problem.width[0],
                        [&](auto t) { return map::run(Copy<decltype(t)>{}, call); });
}

}  // namespace fastops::kernels
