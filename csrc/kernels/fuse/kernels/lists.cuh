// The kernel for many calls of one program, as of an optimizer's step. Each call is one channel,
// and plan/list_blocks.h says how they are divided. A block's first warp runs the scalar steps, and
// then each warp works alone. If there are sums, a second launch has a block for each call, which
// adds the partial sums and runs part 2.
//
// A specialized kernel keeps its slots in shared memory, since any tensor may be misaligned and so
// move element by element.
#pragma once

#include "kernels/fuse/interpreter/channel_code.cuh"
#include "kernels/fuse/interpreter/channel_evaluator.cuh"
#include "kernels/fuse/io/list_operands.cuh"
#include "kernels/fuse/io/transfer.cuh"
#include "kernels/fuse/thread/group_sum.cuh"

namespace fastops::fuse {

struct ListsParams {
  int part;  // 0 for the first launch, and 2 for the second.
  int blocks, first_call, chunk_length;
  double* partials;  // Each block's sums.
  ChannelMemory memory;
  VectorSpacing spacing;
  ChannelCode code;
  ListOperands operands;
};

namespace {

FASTOPS_DEVICE char* tables(const ListsParams& params) {
  return shared_memory<char>() + params.memory.tables_offset;
}

// Each lane of the warp has run part 0. All threads read the tables where the first lane would.
FASTOPS_DEVICE void publish_values(const ListsParams& params, const Slots<1>& scalars) {
#pragma unroll 1
  for (int k = 0; k < params.memory.value_count; ++k) {
    const float value = *scalars.own<float>(slot_offset(k * sizeof(float), 1)).address(0);
    const ChannelSlot table(tables(params) + k * kChannelTableBytes);
    if (threadIdx.x < kChannelsPerThread) *table.address(threadIdx.x) = value;
  }
}

FASTOPS_DEVICE void run_loop(const ListsParams& params, int call, int block, int warp,
                             const Slots<kChannelElements>& slots) {
  const ListOperands& operands = params.operands;
  const int64_t start = int64_t{block - operands.first_block(call)} * params.chunk_length;
  const int length = at_most<int64_t>(operands.numel(call) - start, params.chunk_length);
  clear_channel_sums(params.memory, slots);
  char* const table = kept_in_register(tables(params));
  for (int done = warp * kWarpSize * kChannelElements; done < length;
       done += kListIterationLength) {
    const ListTile tile{call, start + done, length - done};
    operands.move_tile<false>(tile, slots);
    finish_inputs();
    const int own = fresh_thread_index() % kWarpSize * params.spacing.vec_size;
    const PlaceInLists place{uint32_t(params.first_call + call), tile.first};
    ChannelEvaluator(slots, params.code.for_elements(), {params.spacing, tile.left - own}, table,
                     /*terms=*/0, place)
        .run(std::conditional_t<kIsSpecialized, PartNumber<1>, int>());
    operands.move_tile<true>(tile, slots);
  }
}

// The first thread gets the total. The tables must be free.
FASTOPS_DEVICE double block_sum(const ListsParams& params, double own) {
  return group_sum(own, threadIdx.x, kListThreads, reinterpret_cast<double*>(tables(params)));
}

FASTOPS_DEVICE void write_partials(const ListsParams& params, int block,
                                   const Slots<kChannelsPerThread>& slots) {
  const ChannelMemory& memory = params.memory;
#pragma unroll 1
  for (int k = 0; k < memory.sum_count; ++k) {
    const ChannelSlot sums = slots.own<float>(memory.sums_offset + k * kSumBytes);
    float own = 0;
#pragma unroll
    for (int i = 0; i < kChannelsPerThread; ++i) own += *sums.address(i);
    const double sum = block_sum(params, own);
    if (threadIdx.x == 0) params.partials[block * memory.sum_count + k] = sum;
  }
}

// Leaves the call's sums in the first thread's first scalar slots.
FASTOPS_DEVICE void add_partials(const ListsParams& params, int call, const Slots<1>& scalars) {
  const int sum_count = params.memory.sum_count, end = params.operands.first_block(call + 1);
#pragma unroll 1
  for (int k = 0; k < sum_count; ++k) {
    double own = 0;
#pragma unroll 4
    for (int block = params.operands.first_block(call) + threadIdx.x; block < end;
         block += kListThreads) {
      own += params.partials[block * sum_count + k];
    }
    *scalars.own<double>(slot_offset(k * sizeof(double), 1)).address(0) = block_sum(params, own);
  }
}

}  // namespace

// With 64 registers, a specialized AdamW that rounds stochastically would spill.
[[maybe_unused]] const int kResidentListBlocks = kIsSpecialized || kCountersTakeRegisters ? 6 : 8;

__global__ void __launch_bounds__(kListThreads, kResidentListBlocks)
    fuse_lists(const __grid_constant__ ListsParams params) {
  const Slots<kChannelElements> slots(params.memory.bytes_per_warp);
  const Slots<1> scalars(slots);
  const ListOperands& operands = params.operands;
  // The shuffle proves to nvcc that the loops are uniform across the warp.
  const int warp = shuffle(threadIdx.x / kWarpSize, 0), part = params.part;
  wait_for_previous_kernel();
  for (int block = blockIdx.x; block < params.blocks; block += gridDim.x) {
    const int call = part ? block : operands.call_of(block);
    if (part) add_partials(params, call, scalars);
    if (warp == 0) {
      operands.move_scalars<false>(part, call, scalars, true);
      finish_own_staging();
      params.code.run_scalars(part, scalars);
      const bool is_first = part || block == operands.first_block(call);
      operands.move_scalars<true>(part, call, scalars, is_first && threadIdx.x == 0);
      if (!part) publish_values(params, scalars);
    }
    sync_block();
    if (part) continue;
    run_loop(params, call, block, warp, slots);
    sync_block();
    write_partials(params, block, Slots<kChannelsPerThread>(slots));
  }
}

}  // namespace fastops::fuse
