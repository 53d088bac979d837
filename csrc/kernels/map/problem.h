// One elementwise call: its operands, with their dimensions sorted and merged.
#pragma once

#include <algorithm>
#include <functional>
#include <initializer_list>

#include "kernels/core/call.h"
#include "kernels/core/launch.h"
#include "kernels/core/layout.h"

namespace fastops::map {

// One bit per element, numbered in the output's memory order.
struct SavedBits {
  uint8_t* data = nullptr;
  int64_t first_bit = 0;
  // From `first_bit` on, the bytes being written that this piece is the first to touch. It must
  // clear them if it ORs its bits in.
  int64_t unwritten_bytes = 0;
  bool is_scattered = false;  // This piece's bits are not a run of whole words.
};

// Side operands have no say in the plan: broadcast parameters that the functor reads (see
// broadcast_params.cuh), or a second output. They take a problem's last slots.
constexpr int side_slot(int side) { return kMaxOperands - 1 - side; }

// For a dimension of a problem's `side_layout`.
inline bool params_move(const Dim& dim) {
  return std::any_of(dim.stride + 1, std::end(dim.stride), std::identity());
}

// The slots are: the output, the inputs, the saved bits (strides only), and the side operands.
struct Problem {
  using Tensors = std::initializer_list<const TensorView*>;

  // A broadcast parameter is absent if it is a constant.
  Problem(const TensorView& out, Tensors inputs, Tensors broadcast_params = {});

  Reason declined = nullptr;
  Layout layout;  // Has no dimensions if the output is empty.
  int operands;   // The output and the inputs.
  char* data[kMaxOperands] = {};
  int width[kMaxOperands] = {};  // Bytes per element.
  SavedBits bits;

  int sides = 0;
  Layout side_layout;  // Of the output and the side operands.

  bool has_work() const { return !declined && layout.rank() > 0; }

  // The elements in 16 bytes of the widest operand.
  int vec_size() const { return kVectorBytes / *std::max_element(width, width + operands); }

  // `saved` may be absent.
  void write_bits(const TensorView& saved);
  void read_bits(const TensorView& saved);

  // A second output, with the sizes and strides of the first, that overlaps nothing.
  void add_second_output(const TensorView& second_out);

  // For a plain copy: merges the elements of each row into the widest that every row allows.
  void widen_elements();

  // Moves the side operands from `layout`, which may then merge further, to `side_layout`. This
  // comes after splitting.
  void detach_sides();

  // Whether two operands have each element at the same address.
  bool are_aliases(int a, int b) const;

  // A bit set of the inputs that are the same tensor as `operand`, which is among them.
  unsigned inputs_same_as(int operand) const;

  // Whether an input is the same tensor as one before it, as a one-sided clamp's second bound is.
  bool repeats_earlier_input(int operand) const {
    return operand > 1 && inputs_same_as(operand) & ((1u << operand) - 1);
  }

  // Whether there is a dimension `d`, and a step along it is `count` steps along dimension 0 for
  // each operand in the bit set `chosen`.
  bool continues(unsigned chosen, int d, int64_t count) const;

  // `elements` is a power of two.
  int misalignment(int operand, int elements) const;

  // Whether every run along `run_dims`, a bit set, starts at a multiple of `elements`.
  bool runs_aligned(int operand, unsigned run_dims, int elements) const;

 private:
  Reason lay_out(const TensorView* const (&slots)[kMaxOperands]);
  // Threads may work in any order only if an input either is the output, or lies apart from it.
  Reason check_addresses(const TensorView* const (&slots)[kMaxOperands]) const;
};

}  // namespace fastops::map
