// The host's side of long_rows.cuh.
#include "kernels/core/driver.cuh"
#include "kernels/fuse/kernels/long_rows.cuh"
#include "kernels/fuse/kernels/specialize.cuh"

namespace fastops::fuse {

LongRowGeometry::LongRowGeometry(int numel, const Plan& plan)
    : RowGeometry(numel, *plan.groups, plan.slots.elements, plan.vec_size),
      warps(plan.groups->threads / kWarpSize),
      edge_tile(ceil_div(plan.groups->row_length, kWarpSize * plan.slots.elements)),
      tile_count(edge_tile + plan.alignment.has_edges),
      misalignment(plan.alignment.misalignment),
      aligned(plan.alignment.layout) {}

LongRowsParams::LongRowsParams(const Piece& piece)
    : blocks(piece.plan.grid.tiles),
      part_count(2 * piece.program.loops + 1),
      bytes_per_warp(piece.plan.slots.warp_bytes()),
      partials_offset(piece.plan.grid.shared_bytes - kWarpPartialsBytes),
      geometry(piece.problem.numel(), piece.plan),
      operands(piece.problem, piece.plan, parts),
      code(piece.rules) {
  const std::span steps(piece.program.steps, piece.program.step_count);
  for (int part = 0, start = 0; part < part_count; ++part) {
    parts[part].start = start;
    const auto own = std::ranges::equal_range(steps, part, {}, &Step::part);
    code.append({own.begin(), own.end()}, piece.plan.slots);
    start = code.append_stop();
  }
  // The last part has work only if a scalar is an output.
  if (const ProgramPart& last = parts[part_count - 1]; last.end == last.first_input) --part_count;
}

static std::optional<Status> launch_specialized(const Piece& piece, const LongRowsParams& params) {
  SpecializedLaunch launch(piece, "kernels/fuse/kernels/long_rows.cuh", "specialized_long_rows<16>",
                           &params, params.operands);
  for (int part = 0; part < params.part_count; ++part) {
    const ProgramPart& own = params.parts[part];
    launch.set_groups(part, {own.first_input, own.first_output}, {own.first_output, own.end},
                      /*is_loop=*/part % 2);
    launch.set_steps(part, params.code, own.start);
  }
  return launch.launch();
}

Status launch_long_rows(const Piece& piece) {
  const LongRowsParams params(piece);
  const auto status = piece.may_be_specialized ? launch_specialized(piece, params) : std::nullopt;
  return status ? *status
                : launch(fuse_long_rows<kRowElements>, piece.plan.grid, piece.context, params);
}

}  // namespace fastops::fuse
