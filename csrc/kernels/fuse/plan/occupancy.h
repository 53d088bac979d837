// How much of an SM the evaluator's kernels take.
#pragma once

#include <algorithm>

#include "kernels/fuse/isa/code.h"

namespace fastops::fuse {

constexpr int kMaxThreads = 128;  // Of a block, unless one row needs more.

// On an SM: as many as leave a thread enough registers.
constexpr int max_resident_warps(bool is_wide) { return is_wide ? 16 : 32; }

constexpr int kReservedBytesPerBlock = 1024;  // Of shared memory, for the driver.

// With more bytes than this for each element, warps that loop keep memory busy by themselves, and
// prefetching their next tiles only slows them.
constexpr int kMostPrefetchedBytes = 4;

constexpr int warps_per_block(int warp_bytes) {
  return floor_power_of_two(std::min(kMaxThreads / kWarpSize, kMaxSharedBytes / warp_bytes));
}

// A block of the scalar kernel gives one warp no elements. That warp has no load to wait for, so it
// runs ahead, and brings each step's code into the instruction cache.
constexpr int workers_among(int warps) { return warps > 1 ? warps - 1 : 1; }

// On the whole GPU.
constexpr int resident_blocks(int warps, int shared_bytes, bool is_wide, const Context& context) {
  const int fitting = context.shared_bytes_per_sm / (shared_bytes + kReservedBytesPerBlock);
  return context.sm_count * std::clamp(fitting, 1, max_resident_warps(is_wide) / warps);
}

}  // namespace fastops::fuse
