// Copies within one dtype, which move bits and so need one kernel per width.
#include "kernels/kernels.h"
#include "kernels/map/map.cuh"

namespace fastops::kernels {

template <typename T>
struct Copy : map::TakesVectors {
  using Out = T;
  using Inputs = std::tuple<T>;
  bool makes_bools;

  template <int N>
  FASTOPS_DEVICE Vec<T, N> operator()(Vec<T, N> x) const {
    if (makes_bools) {
      // Adding 0x7f carries into a byte's top bit if any of its other seven is set.
#pragma unroll
      for (uint32_t& word : x.words)
        word = (((word & 0x7f7f7f7f) + 0x7f7f7f7f) | word) >> 7 & 0x01010101;
    }
    return x;
  }
};

static Status run_copy(bool makes_bools, const map::Call& call) {
  return dispatch_width(call.problem.width[0],
                        [&](auto t) { return map::run(Copy<decltype(t)>{{}, makes_bools}, call); });
}

Status copy(const map::Call& call) { return run_copy(false, call); }
Status copy_bools(const map::Call& call) { return run_copy(true, call); }

}  // namespace fastops::kernels
