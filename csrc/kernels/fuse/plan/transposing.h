// The evaluator has no transposing tile. It would read each element of a transposed input from
// another cache line, so a large one is first copied into the launch's order.
#pragma once

#include "kernels/fuse/plan/problem.h"

namespace fastops::fuse {

// For a problem that is no more than that copy, from operand 1 to operand 0.
Status copy_to_output(const Problem& problem, const Context& context);

// The temporaries for such inputs. They hold a piece at a time, which bounds their size.
class Transposer {
 public:
  Transposer(const Problem& problem, const Context& context);

  bool is_needed() const { return read_axes_ != 0; }

  // Where to cut a part of the problem, if it is too large for the temporaries.
  std::optional<Cut> needed_cut(const Problem& part) const;

  // Copies a piece's transposed inputs, and has it read the copies.
  Status replace_inputs(Problem& piece);

 private:
  Context context_;
  int64_t capacity_;        // In elements.
  unsigned read_axes_ = 0;  // A bit for each axis along which such an input is contiguous.
  bool is_transposed_[kMaxTensors] = {};
  void* temporaries_[kMaxTensors] = {};
};

}  // namespace fastops::fuse
