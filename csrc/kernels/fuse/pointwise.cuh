// The kernel for a program with no sum in it. Each warp works alone: it reads a tile of every input
// into its slots, evaluates, and writes the outputs. Other warps hide its waits.
#pragma once

#include "kernels/fuse/evaluator.cuh"
#include "kernels/fuse/run.h"
#include "kernels/fuse/transfer.cuh"

namespace fastops::fuse {

template <typename Word>
struct PointwiseParams {
  explicit PointwiseParams(const Piece& piece)
      : numel(piece.problem.numel()),
        block_elements(piece.plan.grid.threads * piece.plan.slots.elements),
        rounds(ceil_div(numel, block_elements)),
        bytes_per_warp(piece.plan.slots.warp_bytes()),
        operands(piece.problem, piece.plan),
        code(piece.rules) {
    code.append({piece.program.steps, piece.program.steps + piece.program.step_count},
                piece.plan.slots);
    code.append_stop();
  }

  int numel;
  int block_elements;
  unsigned rounds;  // Of a block, each of whose warps takes one tile.
  int bytes_per_warp;
  Operands operands;
  Code<Word> code;
};

template <typename Word, int E>
__global__ void __launch_bounds__(kMaxThreads,
                                  max_resident_warps(sizeof(Word) == 8) * kWarpSize / kMaxThreads)
    fuse_pointwise(const __grid_constant__ PointwiseParams<Word> params) {
  const Slots<E> slots(params.bytes_per_warp);
  const Operands& operands = params.operands;
  for (unsigned round = blockIdx.x; round < params.rounds; round += gridDim.x) {
    const int first = round * params.block_elements + threadIdx.x / kWarpSize * kWarpSize * E;
    const FlatTile tile{first, params.numel};
    const bool has_tail = params.numel % kWholeElements != 0 && round == params.rounds - 1;

    const int inputs = round == blockIdx.x ? operands.input_groups : operands.changing_groups;
    move_plain<false>(operands.plain_inputs, slots, tile);
    move_operands<false>(operands, operands.first_other_input, inputs, slots, tile);
    if (has_tail) move_tails<false>(operands, 0, inputs, slots, tile);
    finish_own_staging();
    Evaluator<Word, E>(slots, params.code).run();
    move_plain<true>(operands.plain_outputs, slots, tile);
    move_operands<true>(operands, operands.first_other_output, operands.group_count, slots, tile);
    if (has_tail) {
      move_tails<true>(operands, operands.input_groups, operands.group_count, slots, tile);
    }
  }
}

template <typename Word, int E>
Status launch_pointwise(const Piece& piece) {
  return launch(fuse_pointwise<Word, E>, piece.plan.grid, piece.context,
                PointwiseParams<Word>(piece));
}

}  // namespace fastops::fuse
