// What the evaluator runs: a program, and the tensors of one launch. Like call.h, this is part of
// the library's API. opcodes.def lists the instructions.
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
// A launch may also have rows. Steps that are the same for a whole row then run on scalars, with an
// x, a y and slots of their own. That x is called r, and links the two kinds of step:
//
//   each element's x  -- kRowSum, kRowMaximum... -->  r  -- kTimesRow, kPlusRow... -->  x
//
// A row that is too long for the chip is read in loops, and its program has numbered parts. The
// even ones work on the row's scalars, once. The odd ones run for each tile of the row in turn, and
// have their own inputs and outputs. A softmax has five:
//
//   0: clear the partial results    1: find the maximum and the sum    2: combine those
//   3: read the row again, and write the result                        4: nothing
//
// A program with channels has three parts. A channel is like a row, but its elements may lie far
// apart, as those of a batch norm do. Operands that are `is_per_row` have one value for each.
//
//   0: for each channel, from such inputs to float32 values, in the first of the row's slots
//   1: for each element, with those values at hand. It may add to the channel's sums.
//   2: for each channel, from those sums, as float64 in the first of the row's slots, to outputs
//
// Parts 0 and 2 are plain programs on the row's slots, in any type. Many threads may run part 0 for
// one channel, and only one writes its outputs. Part 2 may see only a part of each sum, so it must
// be linear in them, and its outputs are reductions.
#pragma once

#include "kernels/core/call.h"
#include "kernels/core/dim.h"
#include "kernels/core/reduce_op.h"
#include "kernels/fuse/isa/opcodes.h"

namespace fastops::fuse {

// What one launch has room for, beside kMaxTensors and kMaxAxes.
constexpr int kMaxSteps = 128;
constexpr int kMaxSlotBytes = 160;  // Of all slots, for one element.

// The same, for the rows kernel.
constexpr int kMaxSlotBytesInRows = 88;  // The row's own slots may have as many.
constexpr int kStepsPerAccumulator = 5;  // For its prologue and epilogue.
constexpr int kMaxWholeRowAxes = 5;
constexpr int64_t kMaxWholeRowExtent = INT32_MAX;
constexpr int kMaxLoops = 4, kMaxParts = 2 * kMaxLoops + 1;  // A loop counts as two steps.

union Constant {
  double real;
  int64_t integer;  // Where the step's type is an integer.
};

struct Step {
  Opcode opcode;
  // What the step computes in: kFloat32, kFloat64 or kInt64. A program with no rows, accumulators
  // or 64-bit steps may also have kInt32. Bools and the integers of up to 16 bits travel as floats,
  // which hold them exactly.
  DType type;
  DType slot_dtype;
  int slot;  // Its offset among one element's slots, in bytes. A multiple of its width.
  Constant a, b;
  bool is_per_row = false;  // Works on the row's scalars.
  int part = 0;
};

struct Program {
  const Step* steps;
  int step_count;
  int slot_bytes;
  int row_slot_bytes = 0;
  // Over each long row. A program with loops has only float steps and no accumulator.
  int loops = 0;
  bool has_channels = false;  // Its part 1 then has only float steps.
};

// For an output that has a stride of 0 along some axes, and gets the reduction of all values along
// those. Its slot is an accumulator, or else holds the reduction of a part of one row.
struct Reduction {
  ReduceOp op = ReduceOp::kNone;
  DType type;    // Of the slot.
  DType dtype;   // Of the output. A sum of floats has `type`, or from float32 one of 16 bits.
  double scale;  // For a sum of floats.
};

// One tensor of a launch, or one of two operands that have no memory, and so no `data`. Such an
// input has each element's own offset, as an int32. Such an output has bools, and any that is true
// fails a device-side assertion.
struct Operand {
  void* data;
  int64_t offset;  // From `data` to the first element.
  int width;       // Bytes per element, or 0 for bools that are packed as bits.
  int slot;
  bool is_output;
  bool owns_slot;   // An input whose slot is never reused, so one load may serve many tiles.
  bool is_per_row;  // It has one value for each row, in one of the row's slots.
  int part;
  Reduction reduction;

  bool is_reduction() const { return reduction.op != ReduceOp::kNone; }
  bool is_accumulated() const { return is_reduction() && !is_per_row; }
};

// No output overlaps another, and only a reduction overlaps itself. An input that overlaps an
// output has the same address for each element. A reduction has at least one term.
struct Launch {
  int axis_count;
  const Axis* axes;  // Each has a stride for every operand.
  int operand_count;
  const Operand* operands;
  unsigned row_axes = 0;  // A bit for each.
  // If not, the steps may see only a segment of a row at a time. A reduction over the row can then
  // only be an output, whose partial results a second pass combines.
  bool has_whole_rows = false;
};

// Many calls of one program with channels, each of which is a single channel. An operand is a
// scalar if it `is_per_row`. All others of a call are dense and in the same order, and have widths
// of 1, 2 or 4. What one call writes, no other uses. Part 2 sees whole sums.
struct Lists {
  int operand_count;
  const Operand* operands;       // Their `data` and `offset` are unused.
  const int* tensor_of_operand;  // Among those of a call.
  int call_count, tensors_per_call;
  const int64_t* numels;  // For each call.
  void* const* data;      // For each tensor of each call.
};

}  // namespace fastops::fuse
