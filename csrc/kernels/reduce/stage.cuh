// Copying a flat run of the input to shared memory.
#pragma once

#include "kernels/reduce/operands.cuh"

namespace fastops::reduce {

// Stages the aligned vectors that cover `length` elements from `start`, and returns where the first
// of those elements is.
template <typename T>
FASTOPS_DEVICE const T* stage_run(const Span<T, int64_t>& in, int64_t start, int length) {
  constexpr int N = kVecSizeOf<T>;
  const int shift = misalignment<N>(in.data + start);
  const int end = shift + length, step = blockDim.x * N;
  T* staged = shared_memory<T>();
  if (in.holds(start - shift, end + N)) {
    const T* from = in.data + start - shift;
#pragma unroll 4
    for (int i = threadIdx.x * N; i < end; i += step) {
      start_staging</*kThroughL1=*/false>(staged + i, from + i);
    }
  } else {
#pragma unroll 1
    for (int i = threadIdx.x * N; i < end; i += step) in.stage(staged + i, start - shift + i);
  }
  finish_staging();
  return staged + shift;
}

}  // namespace fastops::reduce
