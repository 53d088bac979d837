// The kernel for a program with channels. program.h has its three parts, and plan/channel_blocks.h
// says how it divides the work. In parts 0 and 2 a thread has one column, and runs the evaluator on
// scalars. In the loop between them, each warp works alone.
#pragma once

#include "kernels/fuse/interpreter/channel_code.cuh"
#include "kernels/fuse/interpreter/channel_evaluator.cuh"
#include "kernels/fuse/io/channel_operands.cuh"
#include "kernels/fuse/io/pipeline.cuh"
#include "kernels/fuse/thread/group_sum.cuh"

namespace fastops::fuse {

struct Piece;

struct ChannelsParams {
  explicit ChannelsParams(const Piece& piece);

  unsigned blocks;
  ChannelMemory memory;
  // In part 2, a slab has this many columns, and 2^helper_bits threads add the terms of each.
  Divisor summed_columns;
  int helper_bits, term_distance;
  ChannelGeometry geometry;
  Operands operands;
  ChannelOperands channel_operands;
  ChannelCode code;
};

namespace {

// Neighbouring columns may have one channel. A thread takes the first of those in its strip.
FASTOPS_DEVICE Column column_in_part_0(const ChannelGeometry& g, const BlockPlace& block) {
  const auto [slab, channel] = g.channels_per_strip.divmod(fresh_thread_index());
  return {slab, at_least(channel * g.columns_per_channel.value() - g.columns_before(block), 0)};
}

FASTOPS_DEVICE Column column_in_part_2(const ChannelsParams& params) {
  const auto [slab, column] =
      params.summed_columns.divmod(fresh_thread_index() >> params.helper_bits);
  return {slab, column};
}

// Copies the results of part 0 to the block's tables. A vector of four gets its values twice.
FASTOPS_DEVICE void publish_values(const ChannelsParams& params, const BlockPlace& block) {
  const ChannelGeometry& g = params.geometry;
  const int thread = fresh_thread_index(), vec_size = g.vec_size;
  const int lane = thread >> g.vec_bits, e = thread & (vec_size - 1);
  const auto [slab, in_slab] = g.lanes.divmod(lane);
  if (slab >= g.slabs_per_block) return;
  const int column = g.columns_before(block) + in_slab * vec_size + e;
  const int owner =
      slab * g.channels_per_strip.value() + g.columns_per_channel.divmod(column).quotient;
  char* table = shared_memory<char>() + params.memory.tables_offset + lane * kVectorBytes;
#pragma unroll 1
  for (int k = 0; k < params.memory.value_count; ++k, table += kChannelTableBytes) {
    const int place = slot_offset(k * sizeof(float), 1);
    const float value =
        *Slots<1>::of_thread<float>(owner, params.memory.bytes_per_warp, place).address(0);
    *ChannelSlot(table).address(e) = value;
    *ChannelSlot(table).address((e + vec_size) % kChannelsPerThread) = value;
  }
}

template <int E>
FASTOPS_DEVICE void run_loop(const ChannelsParams& params, const BlockPlace& block,
                             const Slots<E>& slots) {
  const Operands& operands = params.operands;
  const ChannelGeometry& geometry = params.geometry;
  clear_channel_sums(params.memory, slots);
  ChannelTile tile(geometry, block);
  char* const table = kept_in_register(shared_memory<char>() + params.memory.tables_offset +
                                       tile.lane_in_block() * kVectorBytes);
  int terms = 0, i = block.split;
  if constexpr (kIsSpecialized) {
    RegisterSlots registers;
    const Slots<E> own = slots.with(registers);
    const auto evaluate = [&](auto part, const ChannelTile& current) {
      ChannelEvaluator(own, params.code.for_elements(), current.bounds(), table, terms).run(part);
      terms += E / kChannelsPerThread;
    };
    run_tiles<1>(operands, own, tile, evaluate, [&](ChannelTile& next) {
      next.advance();
      return (i += geometry.splits.value()) < geometry.iterations;
    });
  } else {
    for (; i < geometry.iterations; i += geometry.splits.value()) {
      move_flat<false, float>(operands.flat_inputs, slots, tile);
      move_operands<false>(operands, operands.first_other_input, operands.input_groups, slots,
                           tile);
      finish_inputs();
      ChannelEvaluator(slots, params.code.for_elements(), tile.bounds(), table, terms).run();
      move_flat<true, float>(operands.flat_outputs, slots, tile);
      move_operands<true>(operands, operands.first_other_output, operands.group_count, slots, tile);
      tile.advance();
      terms += E / kChannelsPerThread;
    }
  }
}

// Adds what the block's threads have for a column, and leaves that in the first scalar slots.
FASTOPS_DEVICE void combine_sums(const ChannelsParams& params, const BlockPlace& block,
                                 Column column, bool exists, const Slots<1>& scalars) {
  const ChannelGeometry& g = params.geometry;
  const int thread = fresh_thread_index(), helpers = 1 << params.helper_bits;
  const int helper = thread & (helpers - 1), columns = params.summed_columns.value();
  const int end = exists ? g.threads_per_slab.value() * g.vec_size : 0;
  // Every iteration but the block's last has given each sum two terms.
  const int earlier = g.iterations_before_last(block);
  const int last_start = (block.split + earlier * g.splits.value()) * g.iteration_length;
  const int first_left = g.slab_length - last_start - block.first_column - column.in_strip;

  // Calls f(a thread's sum, the elements from its first term of the last iteration on).
  const auto for_terms = [&](int k, auto f) {
#pragma unroll 1
    for (int term = helper, position; (position = column.in_strip + term * columns) < end;
         term += helpers) {
      const int owner =
          column.slab_in_block * g.threads_per_slab.value() + (position >> g.vec_bits);
      const ChannelSlot sums = Slots<kChannelsPerThread>::of_thread<float>(
          owner, params.memory.bytes_per_warp, params.memory.sums_offset + k * kSumBytes);
      const int64_t left = first_left - int64_t{term} * params.term_distance;
      const int e = position & (g.vec_size - 1);
      f(sums.address(e), left);
      if (g.vec_size < kChannelsPerThread) f(sums.address(e + g.vec_size), left - g.step);
    }
  };
  double squares = 0;
#pragma unroll 1
  for (int k = 0; k < params.memory.sum_count; ++k) {
    double sum = 0;
    if (params.memory.moments >> k & 1) {
      squares = 0;
      for_terms(k, [&](const float* moments, int64_t left) {
        const int count = 2 * earlier + (left > 0) + (left > g.iteration_length / 2);
        const double mean = moments[0], total = multiply_rounded(double(count), mean);
        sum += total;
        squares += fma(total, mean, double{moments[kSumBytes / sizeof(float)]});
      });
    } else if (params.memory.moments << 1 >> k & 1) {
      sum = squares;
    } else {
      for_terms(k, [&](const float* own, int64_t) { sum += *own; });
    }
    auto* const scratch =
        reinterpret_cast<double*>(shared_memory<char>() + params.memory.tables_offset);
    *scalars.own<double>(slot_offset(k * sizeof(double), 1)).address(0) =
        group_sum(sum, thread, helpers, scratch);
  }
}

}  // namespace

[[maybe_unused]] const int kResidentChannelBlocks =
    kIsSpecialized           ? kSpecialization.max_threads / kChannelThreads
    : kCountersTakeRegisters ? 3
                             : 4;

__global__ void __launch_bounds__(kChannelThreads, kResidentChannelBlocks)
    fuse_channels(const __grid_constant__ ChannelsParams params) {
  const Slots<kChannelElements> slots(params.memory.bytes_per_warp);
  const Slots<1> scalars(slots);
  const ChannelGeometry& geometry = params.geometry;
  constexpr bool kHasSums = kSpecialization.has_sums;
  const bool has_sums = kIsSpecialized ? kHasSums : params.memory.sum_count > 0;
  wait_for_previous_kernel();
  if (has_sums) let_next_kernel_start();
  for (unsigned number = blockIdx.x; number < params.blocks; number += gridDim.x) {
    // A loop, so that the two parts share one copy of the evaluators, unless they are specialized.
#pragma unroll(kIsSpecialized ? 2 : 1)
    for (int part = 0; part <= (has_sums ? 2 : 0); part += 2) {
      const BlockPlace block = geometry.place_of(number);
      const Column column = part ? column_in_part_2(params) : column_in_part_0(geometry, block);
      Channel channel = geometry.channel_of(block, column);
      const int helper = part ? fresh_thread_index() & ((1 << params.helper_bits) - 1) : 0;
      // The shuffle proves to nvcc that branches on this are uniform across the warp.
      const bool warp_has_work =
          shuffle(int{column.slab_in_block < geometry.slabs_per_block && helper == 0}, 0);
      if (warp_has_work) params.channel_operands.move<false>(part, channel, scalars);
      if (part) combine_sums(params, block, column, channel.exists, scalars);
      if (warp_has_work) {
        finish_own_staging();
        params.code.run_scalars(part, scalars);
        channel.exists &= helper == 0;
        params.channel_operands.move<true>(part, channel, scalars);
      }
      sync_block();
      if (part) break;
      publish_values(params, block);
      sync_block();
      run_loop(params, block, slots);
      sync_block();
    }
  }
}

}  // namespace fastops::fuse
