// One launch of a program, with its axes sorted and merged.
#pragma once

#include <optional>

#include "kernels/core/layout.h"
#include "kernels/fuse/program.h"

namespace fastops::fuse {

// A kernel's parameters have room for this many dimensions of each operand.
constexpr int kMaxPieceRank = 6;

// Axes run from the fastest to the slowest, in the first operand's memory.
struct Problem {
  explicit Problem(const Launch& launch);

  int rank = 0;
  int64_t sizes[kMaxAxes];
  int operand_count;
  Operand operands[kMaxTensors];

  int64_t numel() const;

  // One operand's dimensions, which merge further than those that all share. Only for a piece.
  Layout layout_of(const Operand& operand) const;

  // If this is too much for one kernel, keeps a part and returns the rest.
  std::optional<Problem> split_off();

 private:
  int64_t extent_of(const Operand& operand) const;
  Problem split(int axis, int64_t kept);
};

}  // namespace fastops::fuse
