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
  ChannelMemory(const Program& program, int threads);

  int value_count = 0, sum_count = 0;  // Of each channel.
  unsigned moments = 0;                // A bit for the first sum of each kChannelMoments.
  SlotMap slots;
  int bytes_per_warp, sums_offset, tables_offset, bytes;
};

}  // namespace fastops::fuse
