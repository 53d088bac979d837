// The host's side of pointwise.cuh.
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/fuse/kernels/pointwise.cuh"
#include "kernels/fuse/kernels/specialize.cuh"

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
std::optional<Status> launch_specialized(const Piece& piece, const PointwiseParams<Word>& params) {
  const char* const name = sizeof(Word) == 8 ? "specialized_pointwise<double, 8>"
                           : E == 8          ? "specialized_pointwise<float, 8>"
                                             : "specialized_pointwise<float, 16>";
  const Operands& operands = params.operands;
  SpecializedLaunch launch(piece, "kernels/fuse/kernels/pointwise.cuh", name, &params, operands);
  launch.set_invariant_inputs({operands.varying_groups, operands.input_groups});
  launch.set_groups(1, {0, operands.varying_groups}, {operands.input_groups, operands.group_count},
                    piece.plan.iterations.count > 1);
  launch.set_steps(1, params.code, 0);
  return launch.launch();
}

template <typename Word, int E>
Status launch_pointwise(const Piece& piece) {
  PointwiseParams<Word> params = pointwise_params<Word>(piece);
  Grid grid = piece.plan.grid;
  if (const auto status =
          piece.may_be_specialized ? launch_specialized<Word, E>(piece, params) : std::nullopt) {
    if (!status->ok() || params.vectors_end == params.numel) return *status;
    params.vector_warps = 0, grid.tiles = params.blocks = 1;  // Only the tail is left.
  }
  return launch(fuse_pointwise<Word, E>, grid, piece.context, params);
}

}  // namespace fastops::fuse
