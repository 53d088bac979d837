// The kernel for a program with rows or totals. row_groups.h says how it shares out the work.
//
// In each round, a team reads a segment of every input into its slots, evaluates, and writes the
// outputs. After the last, it writes what it has gathered.
#pragma once

#include "kernels/fuse/interpreter/row_evaluator.cuh"
#include "kernels/fuse/io/transfer.cuh"
#include "kernels/fuse/kernels/launch.h"
#include "kernels/fuse/plan/reduction_outputs.h"
#include "kernels/fuse/thread/row_tile.cuh"

namespace fastops::fuse {

template <typename Word>
struct RowsParams {
  explicit RowsParams(const Piece& piece) : RowsParams(piece, *piece.plan.teams, piece.plan) {}

  RowsParams(const Piece& piece, const Teams& teams, const Plan& plan)
      : turn_end(unsigned(teams.rounds + teams.gathers) * teams.count),
        bytes_per_warp(plan.slots.warp_bytes()),
        cells_offset(plan.grid.shared_bytes - kTeamCellBytes),
        geometry(piece.problem.numel(), teams, plan.slots.elements, plan.lanes),
        operands(piece.problem, plan),
        code(piece.rules) {
    const Program& program = piece.program;
    later_steps = code.append(opening_steps(piece.problem), plan.slots);
    code.append({program.steps, program.steps + program.step_count}, plan.slots);
    last_steps = code.append_stop();
    code.append(closing_steps(piece.problem), plan.slots);
    code.append_stop();
  }

  unsigned turn_end;
  int bytes_per_warp, cells_offset;
  int later_steps,
      last_steps;  // Where the later rounds start in the code, and the turn after them.
  RowGeometry geometry;
  Operands operands;
  Code<Word> code;
};

template <typename Word, int E>
__global__ void __launch_bounds__(max_resident_warps(sizeof(Word) == 8) * kWarpSize, 1)
    fuse_rows(const __grid_constant__ RowsParams<Word> params) {
  const Slots<E> slots(params.bytes_per_warp);
  const Operands& operands = params.operands;
  const RowGeometry& geometry = params.geometry;
  const unsigned teams = geometry.team_count;
  RowTile<E> tile(geometry);
  TeamCells cells(Slots<1>(slots), params.cells_offset);
  // One number says which block of the plan this is, and how far on, since registers are short.
  for (unsigned turn = blockIdx.x * geometry.teams_per_block; turn < teams;
       turn += gridDim.x * geometry.teams_per_block - params.turn_end) {
    do {
      tile.go_to(turn);
      const bool is_first = turn < teams, is_round = turn < geometry.segment_count;
      if (is_round) {
        const int inputs = is_first ? operands.input_groups : operands.changing_groups;
        move_plain<false, Word>(operands.plain_inputs, slots, tile);
        move_operands<false>(operands, operands.first_other_input, inputs, slots, tile);
        finish_inputs();
      }
      RowEvaluator<Word, E>(slots, params.code, geometry.team, cells, tile.presence())
          .run(is_first   ? 0
               : is_round ? params.later_steps
                          : params.last_steps);
      if (is_round) move_plain<true, Word>(operands.plain_outputs, slots, tile);
      move_operands<true>(
          operands, is_round ? operands.first_other_output : operands.ungathered_groups,
          is_round ? operands.ungathered_groups : operands.group_count, slots, tile);
    } while ((turn += teams) < params.turn_end);
  }
}

template <typename Word, int E>
Status launch_rows(const Piece& piece) {
  return launch(fuse_rows<Word, E>, piece.plan.grid, piece.context, RowsParams<Word>(piece));
}

}  // namespace fastops::fuse
