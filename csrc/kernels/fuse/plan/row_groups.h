// How the rows kernel shares out a piece.
//
// A team of threads takes a segment of a row at a time. It is a power of two within a warp, or else
// whole warps. A row that stays on chip is one segment, so its team's size depends on nothing else.
//
// A team works for several rounds, and sees the same columns in each. So it loads a weight once,
// and can gather totals:
//
//              | segment 0 | segment 1 |
//     round 0  |  team 0   |  team 1   |      Each layer of teams writes one row of partial
//              |  team 2   |  team 3   |      totals, for a second pass to fold.
//     round 1  |  team 0   |  team 1   |
//              |  team 2   |  team 3   |
//
// A launch with no rows of its own is taken as one row for each round, which leaves no thread idle.
#pragma once

#include "kernels/fuse/plan/occupancy.h"
#include "kernels/fuse/plan/problem.h"

namespace fastops::fuse {

// The shared memory of row_group.cuh's TeamCells, for the most warps that a block can have.
constexpr int kCellBytes = 8, kTeamCellBytes = 32 * 2 * kCellBytes;

struct Teams {
  SlotMap slots;
  int row_length;
  int threads;  // Of one.
  int per_block;
  int segments_per_row;
  int count;
  int rounds;
  int layers;
  bool gathers;

  int blocks() const { return ceil_div(count, per_block); }
  int round_elements() const { return count / segments_per_row * row_length; }
};

// The longest row that stays on chip, where a block can have `shared_bytes`.
int longest_row(const Program& program, int shared_bytes);

Teams plan_teams(const Problem& problem, const Program& program, const Context& context);

}  // namespace fastops::fuse
