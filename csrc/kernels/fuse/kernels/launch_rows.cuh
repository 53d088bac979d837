// The host's side of rows.cuh.
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/fuse/kernels/rows.cuh"
#include "kernels/fuse/kernels/specialize.cuh"

namespace fastops::fuse {

template <typename Word>
RowsParams<Word> rows_params(const Piece& piece) {
  const Plan& plan = piece.plan;
  const RowGroups& groups = *plan.groups;
  RowsParams<Word> params{
      .segment_end = unsigned(groups.iterations + groups.accumulates) * groups.count,
      .bytes_per_warp = plan.slots.warp_bytes(),
      .partials_offset = plan.grid.shared_bytes - kWarpPartialsBytes,
      .geometry = RowGeometry(piece.problem.numel(), groups, plan.slots.elements, plan.vec_size),
      .operands = {piece.problem, plan},
      .code = Code<Word>(piece.rules)};
  const Program& program = piece.program;
  Code<Word>& code = params.code;
  params.body_start = code.append(prologue(piece.problem), plan.slots);
  code.append({program.steps, program.steps + program.step_count}, plan.slots);
  params.epilogue_start = code.append_stop();
  code.append(epilogue(piece.problem.all_operands()), plan.slots);
  code.append_stop();
  return params;
}

template <typename Word>
std::optional<Status> launch_specialized(const Piece& piece, const RowsParams<Word>& params) {
  const char* const name =
      sizeof(Word) == 8 ? "specialized_rows<double, 8>" : "specialized_rows<float, 16>";
  const Operands& operands = params.operands;
  SpecializedLaunch launch(piece, "kernels/fuse/kernels/rows.cuh", name, &params, operands);
  launch.set_invariant_inputs({operands.varying_groups, operands.input_groups});
  launch.set_groups(1, {0, operands.varying_groups},
                    {operands.input_groups, operands.first_accumulator}, /*is_loop=*/true);
  launch.set_groups(2, {}, {operands.first_accumulator, operands.group_count}, /*is_loop=*/false);
  launch.set_steps(0, params.code, 0, params.body_start);
  launch.set_steps(1, params.code, params.body_start);
  launch.set_steps(2, params.code, params.epilogue_start);
  return launch.launch();
}

template <typename Word, int E>
Status launch_rows(const Piece& piece) {
  const RowsParams<Word> params = rows_params<Word>(piece);
  const auto status = piece.may_be_specialized ? launch_specialized(piece, params) : std::nullopt;
  return status ? *status : launch(fuse_rows<Word, E>, piece.plan.grid, piece.context, params);
}

}  // namespace fastops::fuse
