// The pointwise kernel for a small call, which lasts as long as one warp does. A thread has one
// element, so each step is a few instructions, and little code must come from the L2.
#include "kernels/core/driver.cuh"
#include "kernels/fuse/kernels/launch_pointwise.cuh"
#include "kernels/fuse/plan/occupancy.h"

namespace fastops::fuse {

template <typename Word>
__global__ void __launch_bounds__(kMaxThreads)
    fuse_scalar(const __grid_constant__ PointwiseParams<Word> params) {
  const Slots<1> slots(params.bytes_per_warp);
  const Operands& operands = params.operands;
  // The shuffle proves to nvcc that the loops are uniform across the warp, so that their counters
  // can live in uniform registers.
  const int warp = shuffle(threadIdx.x / kWarpSize, 0);
  const int workers = workers_among(params.warps_per_block);
  for (unsigned block = blockIdx.x; block < params.blocks; block += gridDim.x) {
    const int first = warp < workers ? (block * workers + warp) * kWarpSize : params.numel;
    move_scalars<false>(operands, 0, operands.input_groups, slots, first, params.numel);
    finish_own_staging();
    Evaluator<Word, 1>(slots, params.code).run();
    move_scalars<true>(operands, operands.input_groups, operands.group_count, slots, first,
                       params.numel);
  }
}

Status launch_scalar(const Piece& piece) {
  const auto with_words = [&]<typename Word>(Word) {
    return launch(fuse_scalar<Word>, piece.plan.grid, piece.context, pointwise_params<Word>(piece));
  };
  return piece.plan.is_wide ? with_words(double{}) : with_words(float{});
}

}  // namespace fastops::fuse
