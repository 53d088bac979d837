// How the rows kernel shares out a piece.
//
// A row group of threads takes a segment of a row at a time. It is a power of two within a warp, or
// else whole warps. A row that stays on chip is one segment, so its row group's size depends on
// nothing else.
//
// A row group works for several iterations, and sees the same columns in each. So it loads a weight
// once, and can gather totals:
//
//              | segment 0 | segment 1 |
//     round 0  |  row group 0   |  row group 1   |      Each split of row groups writes one row of
//     partial
//              |  row group 2   |  row group 3   |      totals, for a second pass to fold.
//     round 1  |  row group 0   |  row group 1   |
//              |  row group 2   |  row group 3   |
//
// A launch with no rows of its own is taken as one row for each round, which leaves no thread idle.
#pragma once

#include "kernels/fuse/plan/occupancy.h"
#include "kernels/fuse/plan/problem.h"

namespace fastops::fuse {

// The shared memory of row_group.cuh's WarpPartials, for the most warps that a block can have.
constexpr int kWarpPartialBytes = 8, kWarpPartialsBytes = 32 * 2 * kWarpPartialBytes;

struct RowGroups {
  SlotMap slots;
  int row_length;
  int threads;  // Of one.
  int per_block;
  int segments_per_row;
  int count;
  int iterations;
  int splits;
  bool accumulates;

  int blocks() const { return ceil_div(count, per_block); }
  int iteration_stride() const { return count / segments_per_row * row_length; }
};

// The longest row that stays on chip, where a block can have `shared_bytes`.
int longest_row(const Program& program, int shared_bytes);

RowGroups plan_row_groups(const Problem& problem, const Program& program, const Context& context);

}  // namespace fastops::fuse
