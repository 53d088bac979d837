// Copies within one dtype, which move bits and so need one kernel per width.
#include "kernels/api.h"
#include "kernels/map/run.cuh"

namespace fastops::kernels {

// Bools have kernels of their own: as a run-time flag, this slowed strided copies by up to a fifth.
template <typename T, bool kMakesBools>
struct Copy {
  using Out = T;
  using Inputs = std::tuple<T>;
  static constexpr map::Traits kTraits{.takes = map::Takes::kVectors,
                                       .has_far_tiles = !kMakesBools && sizeof(T) < kVectorBytes};

  template <int N>
  FASTOPS_DEVICE Vec<T, N> operator()(Vec<T, N> x) const {
    if constexpr (kMakesBools) {
      // Adding 0x7f carries into a byte's top bit if any of its other seven is set.
#pragma unroll
      for (uint32_t& word : x.words)
        word = (((word & 0x7f7f7f7f) + 0x7f7f7f7f) | word) >> 7 & 0x01010101;
    }
    return x;
  }
};

// Whether the copy is one dense run, or its source is its destination.
static bool is_memcpy(const map::Problem& problem) {
  const Dim& dim = problem.layout[0];
  return problem.data[0] == problem.data[1] || dim.size == 1 ||
         (problem.layout.rank() == 1 && dim.stride[0] == 1 && dim.stride[1] == 1);
}

Status copy(const Context& context, const TensorView& out, const TensorView& x) {
  map::Problem problem(out, {&x});
  if (!problem.has_work()) return problem.declined;
  // A byte that is viewed as a bool may be neither 0 nor 1. Only PyTorch's memcpy keeps it so.
  const bool makes_bools = out.dtype == DType::kBool && !is_memcpy(problem);
  problem.widen_elements();
  return dispatch_width(problem.width[0], [&](auto t) {
    using T = decltype(t);
    return makes_bools ? map::run(Copy<T, true>{}, problem, context)
                       : map::run(Copy<T, false>{}, problem, context);
  });
}

}  // namespace fastops::kernels
