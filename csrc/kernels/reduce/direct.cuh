// Used for few terms, when the input is so small that latency counts, or its vectors would be
// shifted, part empty or scattered in the output. A thread reduces whole outputs, with no
// cooperation, and as few parameters and instructions as can be.
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/reduce/operands.cuh"

namespace fastops::reduce {

template <typename Functor>
struct DirectParams {
  Operands<Functor> operands;
  int outputs;
  int terms;
  Place<Functor, int> step;
  Indexer<int, 1 + kSources<Functor>, kDirectMaxRank> output_offsets;
};

template <typename Functor, int kMaxTerms, int kUnroll>
__global__ void __launch_bounds__(kThreads)
    reduce_direct(const __grid_constant__ DirectParams<Functor> p) {
  using M = MonoidOf<Functor>;
  p.operands.order_passes();
#pragma unroll 1
  for (unsigned first = blockIdx.x * blockDim.x * kUnroll + threadIdx.x; first < p.outputs;
       first += gridDim.x * blockDim.x * kUnroll) {
    const auto exists = [&](int u) { return u == 0 || first + u * blockDim.x < p.outputs; };
    int outputs[kUnroll];
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) outputs[u] = exists(u) ? first + u * blockDim.x : first;
    Offsets<int, 1 + kSources<Functor>> offsets[kUnroll];
    p.output_offsets.add_offsets(outputs, offsets);

    Value<Functor> results[kUnroll];
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      const auto term = [&](int t) {
        return t < p.terms ? p.operands.term_at(Place<Functor, int>(offsets[u]).moved(t, p.step))
                           : M::identity();
      };
      // The identity makes a sum of negative zeros positive, as in PyTorch.
      results[u] = M::combine(tree_reduce<M, kMaxTerms>(term), M::identity());
    }
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      if (exists(u)) p.operands.store(results[u], offsets[u].of[kOut]);
    }
  }
}

template <typename Functor>
Status launch_kernel(const DirectPlan& plan, const Operands<Functor>& operands, const Pass& pass,
                     const Context& context) {
  DirectParams<Functor> p{operands};
  p.outputs = pass.kept.numel();
  p.terms = pass.reduced.numel();
  if (pass.reduced.rank()) p.step = Place<Functor, int>(pass.reduced[0]);
  p.output_offsets = decltype(p.output_offsets)(pass.kept);
  auto kernel = plan.max_terms == kBatch ? reduce_direct<Functor, kBatch, 1>
                                         : reduce_direct<Functor, kDirectMaxTerms, 1>;
  // Structs are never unrolled.
  if constexpr (std::is_floating_point_v<Value<Functor>>) {
    if (plan.unroll > 1) {
      kernel = plan.max_terms == kBatch
                   ? reduce_direct<Functor, kBatch, kDirectMaxTerms / kBatch>
                   : reduce_direct<Functor, kLongBatch, kDirectMaxTerms / kLongBatch>;
    }
  }
  return launch(kernel, pass.grid, context, p);
}

}  // namespace fastops::reduce
