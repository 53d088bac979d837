// One launch of a program, with its axes sorted and merged.
#pragma once

#include <optional>
#include <span>

#include "kernels/core/layout.h"
#include "kernels/fuse/isa/program.h"

namespace fastops::fuse {

// A kernel's parameters have room for this many dimensions of each operand.
constexpr int kMaxPieceRank = 6;

// The address of an operand's first element. Not for packed bits.
inline char* first_element(const Operand& operand) {
  return static_cast<char*>(operand.data) + operand.offset * operand.width;
}

// The axes of a row come first, and those along which all totals are gathered come last. Within
// each part, they run from the fastest to the slowest in the leading operand's memory.
struct Problem {
  explicit Problem(const Launch& launch);

  int rank = 0;
  int row_rank = 0;
  int kept_rank = 0;  // The axes before the gathered ones.
  bool has_rows, has_whole_rows;
  int64_t sizes[kMaxAxes];
  int operand_count;
  Operand operands[kMaxTensors];

  std::span<const Operand> all_operands() const { return {operands, operands + operand_count}; }
  bool accumulates() const;  // Whether some total takes single elements, and not rows' values.

  int64_t numel() const { return numel(0, rank); }
  int64_t numel(int first_axis, int end_axis) const;

  // Appends one operand's dimensions, which merge further than those that all share.
  void lay_out(Layout& layout, const Operand& operand, int first_axis = 0) const;

  struct Cut {
    int axis;
    int64_t at;
  };

  // At a power of two, which keeps both parts aligned alike.
  Cut cut_along(int axis) const;

  // Where to cut this, if it is too much for one kernel.
  std::optional<Cut> needed_cut() const;

  // Keeps the part before the cut, and returns the rest.
  Problem split(Cut cut);

 private:
  int64_t extent_of(const Operand& operand) const;
};

}  // namespace fastops::fuse
