// Used when the input is so small that only latency counts: one thread per output, no cooperation.
#pragma once

#include "kernels/reduce/operands.cuh"

namespace fastops::reduce {

template <typename Op>
struct DirectParams {
  Operands<Op> operands;
  int64_t outputs;
  uint32_t terms;
  Indexer<2> output_offsets;
  Indexer<1> term_offset;
};

template <typename Op>
__global__ void __launch_bounds__(kThreads)
    reduce_direct(const __grid_constant__ DirectParams<Op> p) {
  p.operands.order_passes();
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < p.outputs;
       i += gridDim.x * blockDim.x) {
    const Offsets<2> at = p.output_offsets(i);
    const auto* from = p.operands.in.begin + at.of[kIn];
    Sum<Op> sum = 0;
#pragma unroll 1
    for (uint32_t first = 0; first < p.terms; first += kBatch) {
      typename Op::In batch[kBatch] = {};
#pragma unroll
      for (int u = 0; u < kBatch; ++u) {
        if (first + u < p.terms) batch[u] = from[p.term_offset(first + u).of[0]];
      }
      sum += sum_in_pairs<kBatch>(
          [&](int u) { return first + u < p.terms ? p.operands.op(batch[u]) : 0; });
    }
    p.operands.out.store(sum, at.of[kOut]);
  }
}

template <typename Op>
Status launch_direct(const Operands<Op>& operands, const Pass& pass, const Queue& queue) {
  const DirectParams<Op> p{operands, pass.kept.numel(), static_cast<uint32_t>(pass.reduced.numel()),
                           Indexer<2>(pass.kept), Indexer<1>(pass.reduced)};
  return launch(reduce_direct<Op>, pass.grid, queue, p);
}

}  // namespace fastops::reduce
