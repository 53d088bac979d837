// The host's side of pointwise.cuh.
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/fuse/kernels/launch.h"
#include "kernels/fuse/kernels/pointwise.cuh"

namespace fastops::fuse {

template <typename Word>
PointwiseParams<Word> pointwise_params(const Piece& piece) {
  const Plan& plan = piece.plan;
  const int iteration_stride = plan.iterations.spacing * kWarpSize * plan.slots.elements;
  PointwiseParams<Word> params{.numel = static_cast<int>(piece.problem.numel()),
                               .vectors_end = plan.vectors_end,
                               .vector_warps = plan.vector_warps,
                               .blocks = static_cast<unsigned>(plan.grid.tiles),
                               .warps_per_block = plan.grid.threads / kWarpSize,
                               .spacing = Divisor(plan.iterations.spacing),
                               .iteration_stride = iteration_stride,
                               .loop_span = plan.iterations.count * iteration_stride,
                               .bytes_per_warp = plan.slots.warp_bytes(),
                               .operands = {piece.problem, plan},
                               .code = Code<Word>(piece.rules)};
  params.code.append({piece.program.steps, piece.program.steps + piece.program.step_count},
                     plan.slots);
  params.code.append_stop();
  return params;
}

template <typename Word, int E>
Status launch_pointwise(const Piece& piece) {
  return launch(fuse_pointwise<Word, E>, piece.plan.grid, piece.context,
                pointwise_params<Word>(piece));
}

}  // namespace fastops::fuse
