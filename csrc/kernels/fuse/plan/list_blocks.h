// How the lists kernel divides its calls among blocks. A block takes a chunk of one call's
// elements, in a few iterations. A call with no elements gets a block too, for its scalars.
//
//   | call 0                      | call 1 | call 2            |
//   | block 0 | block 1 | block 2 | block 3 | block 4 | block 5 |
#pragma once

#include "kernels/fuse/plan/channel_memory.h"

namespace fastops::fuse {

constexpr int kListThreads = 128;
constexpr int kListIterationLength = kListThreads * kChannelElements;

// A launch's parameters hold the sizes and the addresses of its calls, so that it needs no copy to
// the GPU, and can be captured in a graph. They have room for this many.
constexpr int kMaxListCalls = 512, kMaxListAddresses = 2400;

struct ListBlocks {
  ListBlocks(const Lists& lists, const Program& program, const Context& context);

  ChannelMemory memory;
  int vec_size = 8;
  int iterations;
  bool prefetches;  // Each warp, its own next tile.
  int calls_per_launch;
};

}  // namespace fastops::fuse
