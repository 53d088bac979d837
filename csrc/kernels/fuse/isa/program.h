// The evaluator's instruction set. Like call.h, this crosses the library's API.
//
// A program says what happens to one element. It has two registers, x and y, and some slots:
//
//   global memory      slots, in their own dtypes      registers
//
//      inputs   ---->  [ bf16 ][ bf16 ][ float ]  -- kLoad -->  x  <-- every op's result
//      outputs  <----                             -- kLoadY ->  y      (x and y are its operands)
//                                                 <- kStore --  x
//
// Every input is in its slot before the first step, and every output leaves its slot after the
// last. So a program never sees an address, and may overwrite its inputs. Storing is also how a
// value is cast.
//
// A launch may also have rows. A second machine, with registers and slots of its own, then runs the
// steps that are the same for a whole row. Its x is called r here, and is how the two talk:
//
//   each element:  x  -- kRowSum and its kin -->  r  -- kTimesRow and its kin -->  x
#pragma once

#include "kernels/core/call.h"
#include "kernels/core/layout.h"
#include "kernels/core/reduce_op.h"
#include "kernels/fuse/isa/opcodes.h"

namespace fastops::fuse {

// What one launch has room for, beside kMaxTensors and kMaxAxes.
constexpr int kMaxSteps = 128;
constexpr int kMaxSlotBytes = 160;  // Of all slots, for one element.

// The same, for a launch with rows or totals.
constexpr int kMaxSlotBytesInRows = 88;  // The row's own slots may have as many.
constexpr int kStepsPerAccumulator = 5;  // The library adds these, to start and end one.
constexpr int kMaxWholeRowAxes = 5;
constexpr int64_t kMaxWholeRowExtent = INT32_MAX;

union Constant {
  double real;
  int64_t integer;  // Where the step's type is kInt64.
};

struct Step {
  Opcode opcode;
  // What the step computes in: kFloat32, kFloat64 or kInt64. Bools and the integers of up to 16
  // bits travel as floats, which hold them exactly.
  DType type;
  DType slot_dtype;
  int slot;  // A slot's place counts bytes of one element, and is a multiple of its width.
  Constant a, b;
  bool is_per_row = false;  // For the row's machine.
};

struct Program {
  const Step* steps;
  int step_count;
  int slot_bytes;
  int row_slot_bytes = 0;
};

// An output that has a stride of 0 along some axes, and gets the fold of all values along those.
// The program gathers elements in its slot, or stores a row's value there.
struct Reduction {
  ReduceOp op = ReduceOp::kNone;
  DType type;    // Of the slot.
  DType dtype;   // Of the output. A sum of floats has `type`, or from float32 one of 16 bits.
  double scale;  // For a sum of floats.
};

// A tensor as the program sees it: with a stride for each axis of the launch.
struct Operand {
  void* data;
  int64_t offset;  // From `data` to the first element.
  int width;       // Bytes per element, or 0 for bools that are packed as bits.
  int slot;
  bool is_output;
  bool owns_slot;   // An input whose slot the program never overwrites.
  bool is_per_row;  // Its slot is the row machine's.
  Reduction reduction;

  bool is_reduction() const { return reduction.op != ReduceOp::kNone; }
  bool is_accumulated() const { return is_reduction() && !is_per_row; }
};

// The outputs overlap neither each other nor, but for totals, themselves. An input that overlaps
// one has the same address for each element. A total has at least one term.
struct Launch {
  int axis_count;
  const Axis* axes;  // Each has a stride for every operand.
  int operand_count;
  const Operand* operands;  // The first that is not broadcast gives the order of work.
  unsigned row_axes = 0;    // A bit for each.
  // If not, the steps may see only a part of a row at a time, which only a total can put together.
  bool has_whole_rows = false;
};

}  // namespace fastops::fuse
