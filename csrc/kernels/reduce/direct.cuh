// Used for few terms, when the input is so small that latency counts or has scattered rows that are
// mostly edges: one thread per output, no cooperation, and as few parameters and instructions
// as can be.
#pragma once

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

template <typename Functor, int kMaxTerms>
__global__ void __launch_bounds__(kThreads)
    reduce_direct(const __grid_constant__ DirectParams<Functor> p) {
  p.operands.order_passes();
#pragma unroll 1
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < p.outputs;
       i += gridDim.x * blockDim.x) {
    const auto at = p.output_offsets(i);
    const auto term = [&](int t) {
      return t < p.terms ? p.operands.term_at(Place<Functor, int>(at).moved(t, p.step))
                         : Sum<Functor>{};
    };
    // Adding zero makes a sum of negative zeros positive, as in PyTorch.
    p.operands.store(sum_in_pairs<kMaxTerms>(term) + Sum<Functor>{}, at.of[kOut]);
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
  const auto kernel = plan.max_terms == kBatch ? reduce_direct<Functor, kBatch>
                                               : reduce_direct<Functor, kDirectMaxTerms>;
  return launch(kernel, pass.grid, context, p);
}

}  // namespace fastops::reduce
