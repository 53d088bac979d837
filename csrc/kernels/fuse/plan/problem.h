// One launch of a program, with its axes sorted and merged.
#pragma once

#include <algorithm>
#include <span>

#include "kernels/core/layout.h"
#include "kernels/fuse/isa/program.h"

namespace fastops::fuse {

// Whether a program needs the kernels with 64-bit registers.
inline bool is_wide(const Program& program) {
  return std::any_of(program.steps, program.steps + program.step_count,
                     [](const Step& step) { return width_of(step.type) == 8; });
}

// The address of an operand's first element. Not for packed bits.
inline char* first_element(const Operand& operand) {
  return static_cast<char*>(operand.data) + operand.offset * operand.width;
}

// The axes come in three parts, each sorted by the strides of the operand that is broadcast least:
//
//   | those of a row | those that are kept | those that the accumulators run over |
//                    ^ row_rank            ^ kept_rank
struct Problem {
  explicit Problem(const Launch& launch);

  Axes axes;
  int row_rank = 0, kept_rank = 0;
  bool has_rows, has_whole_rows;
  unsigned already_written = 0;  // A bit for each output that an earlier piece has all of.
  int operand_count;
  Operand operands[kMaxTensors];

  std::span<const Operand> all_operands() const { return {operands, operands + operand_count}; }
  bool accumulates() const;
  int64_t numel() const { return axes.numel(); }

  // Appends the dimensions of operand `k`, which merge further than those that all share.
  void lay_out(Layout& layout, int k, int first_axis = 0) const;

  // Where to cut this, if it is too much for one kernel.
  std::optional<Cut> needed_cut(int64_t most_elements) const;

  // Keeps the piece before the cut, and returns the rest.
  Problem split(Cut cut);
};

}  // namespace fastops::fuse
