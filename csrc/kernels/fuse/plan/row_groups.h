// How the rows kernel divides a piece among its threads.
//
// A row group is the threads that share a segment of a row: a power of two within a warp, or else
// whole warps or half-warps. A row that stays on chip is one segment, so neither the group's size
// nor the order of additions depends on the number of rows. Threads past the row's end are idle.
//
// A group runs for several iterations, and sees the same columns in each. So it loads a weight only
// once, and can accumulate a reduction over the rows:
//
//                  | segment 0 | segment 1 |
//    iteration 0   |  group 0  |  group 1  |  split 0     Each split writes one row of partial
//                  |  group 2  |  group 3  |  split 1     results, for a second pass to reduce.
//    iteration 1   |  group 0  |  group 1  |  split 0
//                  |  group 2  |  group 3  |  split 1
//
// A launch with no rows of its own is taken as one row for each iteration, so that no thread idles.
#pragma once

#include "kernels/fuse/plan/occupancy.h"

namespace fastops::fuse {

struct Problem;

// The shared memory of row_group.cuh's WarpPartials, for the most warps that a block can have.
constexpr int kWarpPartialBytes = 8, kWarpPartialsBytes = 32 * 2 * kWarpPartialBytes;

constexpr int kRowElements = 16;  // Of a thread at a time, or half as many in 64-bit registers.

struct RowGroups {
  SlotMap slots;
  int row_length;
  int threads;  // Of one group.
  int per_block;
  int segments_per_row;
  int count;
  int iterations;
  int splits;
  bool accumulates;

  // Those of a group that reduce by shuffles, and that a thread's vectors are striped across.
  int lanes() const { return std::min(threads & -threads, kWarpSize); }
  // Whether a row, or the piece, may end inside four neighbouring elements.
  bool is_ragged(int numel) const { return (row_length | numel) % 4 != 0; }
  int blocks() const { return ceil_div(count, per_block); }
  int iteration_stride() const { return count / segments_per_row * row_length; }
};

// The longest row that stays on chip, where a block can have `shared_bytes`.
int longest_row(const Program& program, int shared_bytes);

RowGroups plan_row_groups(const Problem& problem, const Program& program, int shared_bytes,
                          const Context& context);

// For a program with loops. A group then has one row, and the kernel has no iterations of this
// kind.
RowGroups plan_long_row_groups(const Problem& problem, const Program& program, int shared_bytes,
                               const Context& context);

}  // namespace fastops::fuse
