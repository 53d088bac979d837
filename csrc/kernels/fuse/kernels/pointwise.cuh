// The kernel for a program with no reduction. Each warp works alone: it reads a tile of every input
// into its slots, evaluates, and writes the outputs. Other warps hide its latency.
//
// The last warps take the tail that fills no vector, with one element for each thread:
//
//   | tile | tile | ... | part of a tile | scalars | scalars |
//                                        ^ vectors_end
#pragma once

#include "kernels/fuse/interpreter/evaluator.cuh"
#include "kernels/fuse/io/pipeline.cuh"
#include "kernels/fuse/plan/occupancy.h"

namespace fastops::fuse {

template <typename Word>
struct PointwiseParams {
  int numel;
  int vectors_end, vector_warps;
  unsigned blocks;
  int warps_per_block;
  Divisor spacing;
  int iteration_stride, loop_span;
  int bytes_per_warp;
  Operands operands;
  Code<Word> code;
};

// The first element of a warp's first tile.
template <int E, typename Word>
FASTOPS_DEVICE int first_of_warp(const PointwiseParams<Word>& params, int index) {
  const auto [stretch, place] = params.spacing.divmod(index);
  return stretch * params.loop_span + place * (kWarpSize * E);
}

template <typename Word, int E>
__global__ void __launch_bounds__(kMaxThreads,
                                  max_resident_warps(sizeof(Word) == 8) * kWarpSize / kMaxThreads)
    fuse_pointwise(const __grid_constant__ PointwiseParams<Word> params) {
  const Slots<E> slots(params.bytes_per_warp);
  const Operands& operands = params.operands;
  // The shuffle proves to nvcc that the loops are uniform across the warp, so that their counters
  // can live in uniform registers.
  const int warp = shuffle(threadIdx.x / kWarpSize, 0);
  for (unsigned block = blockIdx.x; block < params.blocks; block += gridDim.x) {
    const int index = block * params.warps_per_block + warp;
    int first = first_of_warp<E>(params, index);
    int end = at_most(first + params.loop_span, params.vectors_end);
    if (index >= params.vector_warps) {
      first = params.vectors_end + (index - params.vector_warps) * kWarpSize;
      end = at_most(first + kWarpSize, params.numel);
    }
    for (int inputs = operands.input_groups; first < end;
         first += params.iteration_stride, inputs = operands.varying_groups) {
      const FlatTile tile{first, params.vectors_end};
      if (first < params.vectors_end) {
        move_flat<false, Word>(operands.flat_inputs, slots, tile);
        move_operands<false>(operands, operands.first_other_input, inputs, slots, tile);
      } else {
        move_scalars<false>(operands, 0, inputs, slots, first, params.numel);
      }
      finish_inputs();
      Evaluator<Word, E>(slots, params.code).run();
      if (first < params.vectors_end) {
        move_flat<true, Word>(operands.flat_outputs, slots, tile);
        move_operands<true>(operands, operands.first_other_output, operands.group_count, slots,
                            tile);
      } else {
        move_scalars<true>(operands, operands.input_groups, operands.group_count, slots, first,
                           params.numel);
      }
    }
  }
}

// Part 0 reads the loop-invariant inputs, and part 1 is the loop. It leaves the tail to the kernel
// above.
template <typename Word, int E>
__global__ void __launch_bounds__(kSpecialization.max_threads)
    specialized_pointwise(const __grid_constant__ PointwiseParams<Word> params) {
  RegisterSlots registers;
  const Slots<E> slots = Slots<E>(kStagingBytes).with(registers);
  const int warp = shuffle(threadIdx.x / kWarpSize, 0);
  for (unsigned block = blockIdx.x; block < params.blocks; block += gridDim.x) {
    const int index = block * params.warps_per_block + warp;
    FlatTile tile{first_of_warp<E>(params, index), params.vectors_end};
    const int end = at_most(tile.first + params.loop_span, params.vectors_end);
    if (index >= params.vector_warps || tile.first >= end) continue;
    start_inputs<0>(params.operands, slots, tile);
    run_tiles<1>(
        params.operands, slots, tile,
        [&](auto part, const FlatTile&) { Evaluator<Word, E>(slots, params.code).run(part); },
        [&](FlatTile& next) { return (next.first += params.iteration_stride) < end; });
  }
}

}  // namespace fastops::fuse
