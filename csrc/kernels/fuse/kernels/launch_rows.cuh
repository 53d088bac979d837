// The host's side of rows.cuh.
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/fuse/kernels/launch.h"
#include "kernels/fuse/kernels/rows.cuh"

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

template <typename Word, int E>
Status launch_rows(const Piece& piece) {
  return launch(fuse_rows<Word, E>, piece.plan.grid, piece.context, rows_params<Word>(piece));
}

}  // namespace fastops::fuse
