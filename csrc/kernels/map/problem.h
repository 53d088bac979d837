// One elementwise call, and the rewrites that come before planning it.
#pragma once

#include <optional>

#include "kernels/common/dtype.h"
#include "kernels/common/launch.h"
#include "kernels/common/layout.h"

namespace fastops::map {

// Kernels compute offsets in 32 bits, which halves their index arithmetic. Larger calls are split.
constexpr int64_t kMaxExtent = int64_t{1} << 30;

constexpr int64_t mask_bytes(int64_t numel) { return ceil_div<int64_t>(numel, 32) * 4; }

// One bit per element, numbered in the output's memory order. Its strides follow the inputs'.
struct Mask {
  uint8_t* data = nullptr;
  int64_t first_bit = 0;
  // From `first_bit` on, the bytes of a mask being written that this piece is the first to touch.
  // It must clear them if it ORs its bits in.
  int64_t unwritten_bytes = 0;
  bool is_scattered = false;  // This piece's bits are not a run of whole words.
};

// Side operands have no say in the plan: tables that the functor reads (see tables.cuh), or a twin
// of the output. They take a problem's last slots.
constexpr int side_slot(int side) { return kMaxOperands - 1 - side; }

// A table has a float dtype: float64 for double arithmetic, and any other for float.
struct Table {
  DType dtype;
  double constant;  // Every value, if the call has no data for it.
};

// Operand 0 is the output.
struct Problem {
  Layout layout;
  int operands = 0;
  char* data[kMaxOperands] = {};
  int width[kMaxOperands] = {};  // Bytes per element.
  Mask mask;

  int sides = 0;
  Layout side_layout;  // Of the output and the side operands.

  void attach_mask(uint8_t* bits, bool is_written);

  // For a plain copy: merges the elements of each row into the widest that every row allows.
  void widen_elements();

  // If an operand spans more than `max_extent` elements, keeps one part and returns the rest,
  // which must run after it.
  std::optional<Problem> split_off(int64_t max_extent);

  // Moves the side operands from `layout`, which may then merge further, to `side_layout`. This
  // comes after splitting.
  void detach_sides();

  // `elements` is a power of two.
  int misalignment(int operand, int elements) const;

  // Whether every run along `run_dims`, a bit set, starts at a multiple of `elements`.
  bool runs_aligned(int operand, unsigned run_dims, int elements) const;
};

}  // namespace fastops::map
