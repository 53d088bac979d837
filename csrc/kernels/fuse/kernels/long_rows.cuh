// The kernel for rows that are too long for the chip. A row group takes one row through the parts
// of a program, as program.h describes. Within a loop its warps work alone, with no barrier.
#pragma once

#include "kernels/fuse/interpreter/row_evaluator.cuh"
#include "kernels/fuse/io/pipeline.cuh"
#include "kernels/fuse/thread/long_row_tile.cuh"

namespace fastops::fuse {

struct Piece;

struct LongRowsParams {
  explicit LongRowsParams(const Piece& piece);

  unsigned blocks;
  int part_count;
  int bytes_per_warp, partials_offset;
  ProgramPart parts[kMaxParts];
  LongRowGeometry geometry;
  Operands operands;
  Code<float> code;
};

static_assert(sizeof(LongRowsParams) <= 4096, "older drivers take no more");

// Before Hopper, the loops' counters need more registers than a full SM leaves a thread.
[[maybe_unused]] const int kResidentWarps =
    kCountersTakeRegisters ? 24 : max_resident_warps(/*is_wide=*/false);

template <int E>
__global__ void __launch_bounds__(kResidentWarps* kWarpSize, 1)
    fuse_long_rows(const __grid_constant__ LongRowsParams params) {
  const Slots<E> slots(params.bytes_per_warp);
  const Operands& operands = params.operands;
  const LongRowGeometry& geometry = params.geometry;
  WarpPartials partials(Slots<1>(slots), params.partials_offset, /*is_double_buffered=*/false);
  for (unsigned block = blockIdx.x; block < params.blocks; block += gridDim.x) {
    LongRowTile<E> tile(geometry, block);
    for (int part = 0; part < params.part_count; ++part) {
      // The shuffle proves to nvcc that the loops are uniform across the warp, so that their
      // counters can live in uniform registers.
      const int warp = shuffle(geometry.row_group.place().remainder / kWarpSize, 0);
      const ProgramPart own = params.parts[part];
      const int tile_count = part % 2 * geometry.tile_count;
      for (int index = part % 2 ? warp : tile.kNoTile; index < tile_count;
           index += geometry.warps) {
        tile.go_to(index);
        const int reads_flat = tile.is_edge() ? 0 : own.has_flat_input;
        if (reads_flat) move_flat<false, float>(operands.flat_inputs, slots, tile);
        move_operands<false>(operands, own.first_input + reads_flat, own.first_output, slots, tile);
        finish_inputs();
        // The barrier keeps nvcc from folding away the multiplication that run_from() needs.
        RowEvaluator<float, E, /*kLoops=*/true>(slots, params.code, geometry.row_group, partials,
                                                tile.bounds())
            .run(optimization_barrier<int>(own.start));
        const int writes_flat = tile.is_edge() ? 0 : own.has_flat_output;
        if (writes_flat) move_flat<true, float>(operands.flat_outputs, slots, tile);
        move_operands<true>(operands, own.first_output + writes_flat, own.end, slots, tile);
      }
    }
  }
}

// Its parts are the program's.
template <int E>
__global__ void __launch_bounds__(kSpecialization.max_threads)
    specialized_long_rows(const __grid_constant__ LongRowsParams params) {
  RegisterSlots registers;
  const Slots<E> slots = Slots<E>(kStagingBytes).with(registers);
  const LongRowGeometry& geometry = params.geometry;
  WarpPartials partials(Slots<1>(slots), blockDim.x / kWarpSize * kStagingBytes,
                        /*is_double_buffered=*/true);
  const auto evaluate = [&](auto part, const LongRowTile<E>& tile) {
    RowEvaluator<float, E, /*kLoops=*/true>(slots, params.code, geometry.row_group, partials,
                                            tile.bounds())
        .run(part);
  };
  const int warp = shuffle(geometry.row_group.place().remainder / kWarpSize, 0);
  for (unsigned block = blockIdx.x; block < params.blocks; block += gridDim.x) {
    LongRowTile<E> tile(geometry, block);
    unroll<0, kMaxParts>([&](auto part) {
      constexpr Specialization::Part kKnown = kSpecialization.parts[part];
      if constexpr (kKnown.inputs.first < kKnown.outputs.end ||
                    kKnown.steps.first < kKnown.steps.end) {
        int index = part % 2 ? warp : tile.kNoTile;
        if (index >= geometry.tile_count) return;
        tile.go_to(index);
        run_tiles<part>(params.operands, slots, tile, evaluate, [&](LongRowTile<E>& next) {
          index += geometry.warps;
          if (index < geometry.tile_count) next.go_to(index);
          return index < geometry.tile_count;
        });
      }
    });
  }
}

}  // namespace fastops::fuse
