// The host's side of long_rows.cuh.
#include "kernels/core/driver.cuh"
#include "kernels/fuse/kernels/launch.h"
#include "kernels/fuse/kernels/long_rows.cuh"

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

Status launch_long_rows(const Piece& piece) {
  return launch(fuse_long_rows, piece.plan.grid, piece.context, LongRowsParams(piece));
}

}  // namespace fastops::fuse
