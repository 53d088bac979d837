// The kernel for a program with reductions. plan/row_groups.h says how it divides the work.
//
// In each iteration, a row group reads a segment of every input into its slots, evaluates, and
// writes the outputs. One more iteration runs the epilogue, and writes the accumulators.
#pragma once

#include "kernels/fuse/interpreter/row_evaluator.cuh"
#include "kernels/fuse/io/pipeline.cuh"
#include "kernels/fuse/thread/row_tile.cuh"

namespace fastops::fuse {

template <typename Word>
struct RowsParams {
  unsigned segment_end;
  int bytes_per_warp, partials_offset;
  int body_start, epilogue_start;  // Numbers of instructions. The prologue starts at 0.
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
  const unsigned groups = geometry.row_group_count;
  RowTile<E> tile(geometry);
  WarpPartials partials(Slots<1>(slots), params.partials_offset, !kCountersTakeRegisters);
  // To save a register, `segment` holds both loop counters: it is `iteration * row_group_count +
  // the block's first row group`.
  for (unsigned segment = blockIdx.x * geometry.row_groups_per_block; segment < groups;
       segment += gridDim.x * geometry.row_groups_per_block - params.segment_end) {
    do {
      tile.go_to(segment);
      const bool is_first = segment < groups, is_body = segment < geometry.segment_count;
      if (is_body) {
        const int inputs = is_first ? operands.input_groups : operands.varying_groups;
        move_flat<false, Word>(operands.flat_inputs, slots, tile);
        move_operands<false>(operands, operands.first_other_input, inputs, slots, tile);
        finish_inputs();
      }
      RowEvaluator<Word, E, /*kLoops=*/false>(slots, params.code, geometry.row_group, partials,
                                              tile.bounds())
          .run(is_first  ? 0
               : is_body ? params.body_start
                         : params.epilogue_start);
      if (is_body) move_flat<true, Word>(operands.flat_outputs, slots, tile);
      move_operands<true>(operands,
                          is_body ? operands.first_other_output : operands.first_accumulator,
                          is_body ? operands.first_accumulator : operands.group_count, slots, tile);
    } while ((segment += groups) < params.segment_end);
  }
}

// Part 0 has the loop-invariant inputs and the prologue, part 1 the body, and part 2 the epilogue.
template <typename Word, int E>
__global__ void __launch_bounds__(kSpecialization.max_threads)
    specialized_rows(const __grid_constant__ RowsParams<Word> params) {
  RegisterSlots registers;
  const Slots<E> slots = Slots<E>(kStagingBytes).with(registers);
  const RowGeometry& geometry = params.geometry;
  WarpPartials partials(Slots<1>(slots), blockDim.x / kWarpSize * kStagingBytes,
                        /*is_double_buffered=*/true);
  const auto evaluate = [&](auto part, const RowTile<E>& tile) {
    RowEvaluator<Word, E, /*kLoops=*/false>(slots, params.code, geometry.row_group, partials,
                                            tile.bounds())
        .run(part);
  };
  for (unsigned first = blockIdx.x * geometry.row_groups_per_block;
       first < geometry.row_group_count; first += gridDim.x * geometry.row_groups_per_block) {
    unsigned segment = first;
    RowTile<E> tile(geometry);
    tile.go_to(segment);
    start_inputs<0>(params.operands, slots, tile);
    evaluate(PartNumber<0>(), tile);
    run_tiles<1>(params.operands, slots, tile, evaluate, [&](RowTile<E>& next) {
      segment += geometry.row_group_count;
      if (segment < geometry.segment_count) next.go_to(segment);
      return segment < geometry.segment_count;
    });
    tile.go_to(segment);
    evaluate(PartNumber<2>(), tile);
    write_outputs<2>(params.operands, slots, tile);
  }
}

}  // namespace fastops::fuse
