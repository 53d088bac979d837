// The shared memory of a block that runs a program with channels:
//
//   | warp 0: slots, sums | warp 1: slots, sums | ... | a table for each of a channel's values |
#pragma once

#include "kernels/fuse/plan/occupancy.h"

namespace fastops::fuse {

constexpr int kChannelElements = 2 * kChannelsPerThread;             // Of a thread at a time.
constexpr int kChannelTableBytes = kChannelThreads * sizeof(float);  // For each of the values.
constexpr int kSumBytes = slot_offset(sizeof(float), kChannelsPerThread);  // Of a warp.

struct ChannelMemory {
  ChannelMemory(const Program& program, int threads) {
    for (const Step& step : std::span(program.steps, program.step_count)) {
      const int first = step.slot / sizeof(float);
      const bool is_moments = step.opcode == Opcode::kChannelMoments;
      const int end = first + 1 + (is_moments || step.opcode == Opcode::kAffineByChannel);
      if (has(step.opcode, flag::kChannelSlot)) value_count = std::max(value_count, end);
      if (has(step.opcode, flag::kSumsChannel)) sum_count = std::max(sum_count, end);
      if (is_moments) moments |= 1u << first;
    }
    // Parts 0 and 2 borrow the elements' slots, and part 2 a table too.
    const int slot_bytes =
        std::max({program.slot_bytes, ceil_div(program.row_slot_bytes, kChannelElements), 1});
    slots = {kChannelElements, slot_bytes, sum_count * kChannelsPerThread * 4};
    bytes_per_warp = slots.warp_bytes();
    sums_offset = slots.offset_of(0, /*is_per_row=*/true);
    tables_offset = threads / kWarpSize * bytes_per_warp;
    bytes = tables_offset + std::max(value_count, 1) * kChannelTableBytes;
  }

  int value_count = 0, sum_count = 0;  // Of each channel.
  unsigned moments = 0;                // A bit for the first sum of each kChannelMoments.
  SlotMap slots;
  int bytes_per_warp, sums_offset, tables_offset, bytes;
};

}  // namespace fastops::fuse
