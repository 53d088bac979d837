// Used when the input is so small that only latency counts: one thread per output, no cooperation,
// and as few parameters and instructions as can be.
#pragma once

#include "kernels/reduce/operands.cuh"

namespace fastops::reduce {

template <typename Op>
struct DirectParams {
  Operands<Op> operands;
  int outputs;
  int terms;
  Place<Op, int> step;
  Indexer<int, 1 + kSources<Op>, kDirectMaxRank> output_offsets;
};

template <typename Op, int kMaxTerms>
__global__ void __launch_bounds__(kThreads)
    reduce_direct(const __grid_constant__ DirectParams<Op> p) {
  p.operands.order_passes();
#pragma unroll 1
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < p.outputs;
       i += gridDim.x * blockDim.x) {
    const auto at = p.output_offsets(i);
    const auto term = [&](int t) {
      return t < p.terms ? p.operands.term_at(Place<Op, int>(at).moved(t, p.step)) : Sum<Op>{};
    };
    // Adding zero makes a sum of negative zeros positive, as in PyTorch.
    p.operands.store(sum_in_pairs<kMaxTerms>(term) + Sum<Op>{}, at.of[kOut]);
  }
}

template <typename Op>
Status launch_kernel(const DirectPlan& plan, const Operands<Op>& operands, const Pass& pass,
                     const Context& context) {
  DirectParams<Op> p{operands};
  p.outputs = pass.kept.numel();
  p.terms = pass.reduced.numel();
  if (pass.reduced.rank()) p.step = Place<Op, int>(pass.reduced[0]);
  p.output_offsets = decltype(p.output_offsets)(pass.kept);
  const auto kernel =
      plan.max_terms == kBatch ? reduce_direct<Op, kBatch> : reduce_direct<Op, kDirectMaxTerms>;
  return launch(kernel, pass.grid, context, p);
}

}  // namespace fastops::reduce
