// The kernel for a program with rows or totals. teams.h says how it shares out the work.
//
// In each round, a team reads a segment of every input into its slots, evaluates, and writes the
// outputs. After the last, it writes what it has gathered.
#pragma once

#include "kernels/fuse/row_evaluator.cuh"
#include "kernels/fuse/row_tile.cuh"
#include "kernels/fuse/run.h"
#include "kernels/fuse/totals.h"
#include "kernels/fuse/transfer.cuh"

namespace fastops::fuse {

// Ranges of groups of operands, and of instructions.
struct Turn {
  int input_end;
  int first_step, step_end;
  int first_output, output_end;
};

template <typename Word>
struct RowsParams {
  explicit RowsParams(const Piece& piece) : RowsParams(piece, *piece.plan.teams, piece.plan) {}

  RowsParams(const Piece& piece, const Teams& teams, const Plan& plan)
      : turns((teams.rounds + teams.gathers) * teams.blocks()),
        bytes_per_warp(plan.slots.warp_bytes()),
        geometry(piece.problem.numel(), teams, plan.slots.elements, plan.lanes,
                 plan.grid.shared_bytes - kTeamCellBytes),
        operands(piece.problem, plan),
        code(piece.rules) {
    const Program& program = piece.program;
    const int opened = code.append(opening_steps(piece.problem), plan.slots);
    const int done = code.append({program.steps, program.steps + program.step_count}, plan.slots);
    const int closed = code.append(closing_steps(piece.problem), plan.slots);
    const Operands& o = operands;
    first_round = {o.input_groups, 0, done, o.first_other_output, o.ungathered_groups};
    later_round = {o.changing_groups, opened, done, o.first_other_output, o.ungathered_groups};
    closing = {0, done, closed, o.ungathered_groups, o.group_count};
  }

  // A choice among parameters is quicker than a load from a place that is not known beforehand.
  FASTOPS_DEVICE int of_turn(int turn, int Turn::* field) const {
    const int first = first_round.*field, later = later_round.*field, last = closing.*field;
    return turn < geometry.blocks.value() ? first : turn < geometry.round_turns ? later : last;
  }

  int turns;  // Of all blocks.
  int bytes_per_warp;
  RowGeometry geometry;
  Turn first_round, later_round;
  Turn closing;  // This writes what was gathered.
  Operands operands;
  Code<Word> code;
};

template <typename Word, int E>
__global__ void __launch_bounds__(max_resident_warps(sizeof(Word) == 8) * kWarpSize, 1)
    fuse_rows(const __grid_constant__ RowsParams<Word> params) {
  const Slots<E> slots(params.bytes_per_warp);
  const Operands& operands = params.operands;
  const int blocks = params.geometry.blocks.value();
  RowTile<E> tile(params.geometry);
  // One number says which block of the plan this is, and how far on, since registers are short.
  for (int turn = blockIdx.x; turn < blocks; turn += gridDim.x - params.turns) {
    for (; turn < params.turns; turn += blocks) {
      tile.go_to(turn);
      const auto own = [&](int Turn::* field) { return params.of_turn(turn, field); };
      const bool is_round = turn < params.geometry.round_turns;

      if (is_round) move_plain<false>(operands.plain_inputs, slots, tile);
      move_operands<false>(operands, operands.first_other_input, own(&Turn::input_end), slots,
                           tile);
      finish_own_staging();
      RowEvaluator<Word, E>(slots, params.code, params.geometry.team, tile.presence())
          .run(own(&Turn::first_step), own(&Turn::step_end));
      if (is_round) move_plain<true>(operands.plain_outputs, slots, tile);
      move_operands<true>(operands, own(&Turn::first_output), own(&Turn::output_end), slots, tile);
    }
  }
}

template <typename Word, int E>
Status launch_rows(const Piece& piece) {
  return launch(fuse_rows<Word, E>, piece.plan.grid, piece.context, RowsParams<Word>(piece));
}

}  // namespace fastops::fuse
