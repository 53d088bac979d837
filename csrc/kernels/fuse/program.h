// The evaluator's instruction set. Like call.h, this crosses the library's door.
//
// A program says what happens to one element. It has two registers, x and y, and some slots:
//
//   global memory      slots, in their own dtypes      registers
//
//      inputs   ---->  [ bf16 ][ bf16 ][ float ]  -- kLoad -->  x  <-- every op's result
//      outputs  <----                             -- kFetch ->  y      (x and y are its operands)
//                                                 <- kStore --  x
//
// Every input is in its slot before the first step, and every output leaves its slot after the
// last. So a program never sees an address, and may overwrite its inputs. Storing is also the only
// way to round or cast.
#pragma once

#include "kernels/core/call.h"

namespace fastops::fuse {

// What one launch has room for.
constexpr int kMaxSteps = 128;
constexpr int kMaxTensors = 16;
constexpr int kMaxSlotBytes = 160;  // Of all slots, for one element.
constexpr int kMaxAxes = 16;

// `a` and `b` are the step's constants. A comparison gives 0 or 1.
enum class Opcode : uint8_t {
  kLoad,    // x = slot
  kFetch,   // y = slot
  kStore,   // slot = x
  kStoreY,  // slot = y
  kKeep,    // y = x
  kSwap,
  kFill,   // x = a
  kFillY,  // y = a

  // Each of these rounds once, but for kAffineMultiply, which is two.
  kAffine,          // x = x * a + b
  kAffineY,         // y = y * a + b
  kAffineFromY,     // x = y * a + b
  kScaleAdd,        // x = x * a + y
  kAddScaled,       // x = y * a + x
  kMultiply,        // x = x * y + b
  kAffineMultiply,  // x = (x * a + b) * y
  kMultiplyAdd,     // x = x * y + slot, which has the step's own type
  kSquare,          // x = x * x + b
  kDivide,          // x = x / y
  kPower,           // x = x ^ y

  // Four of those with a slot of 16 or 32 bits in the place of y, for steps in float32.
  kScaleAddSlot,
  kAddScaledSlot,
  kMultiplySlot,
  kAffineMultiplySlot,

  // NaN if either operand is, and -0 counts as less than +0.
  kMaximum,
  kMinimum,
  kClamp,              // x = minimum(maximum(x, a), b)
  kClampKeepingZeros,  // The same, where a zero that equals a bound keeps its sign.

  kLess,  // x = x < y
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kEqual,
  kNotEqual,
  kLessConstant,  // x = x < a
  kLessEqualConstant,
  kGreaterConstant,
  kGreaterEqualConstant,
  kEqualConstant,
  kNotEqualConstant,

  // The slot holds bools.
  kKeepIfElseY,      // x = slot ? x : y
  kKeepUnlessElseY,  // x = slot ? y : x
  kKeepIf,           // x = slot ? x : a
  kKeepUnless,       // x = slot ? a : x

  kAnd,  // Bitwise.
  kOr,
  kXor,

  kAbs,
  kRound,
  kFloor,
  kCeil,
  kTrunc,
  kReciprocal,
  kSqrt,
  kRsqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kTanh,
  kErf,

  // Of x * a, and good enough for 16 bits.
  kFastExp,
  kFastTanh,
  kFastSigmoid,
};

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
};

struct Program {
  const Step* steps;
  int step_count;
  int slot_bytes;
};

// A tensor as the program sees it: with a stride for each axis of the launch.
struct Operand {
  void* data;
  int64_t offset;  // From `data` to the first element.
  int width;       // Bytes per element, or 0 for bools that are packed as bits.
  int slot;
  bool is_output;
  bool keeps_slot;  // An input whose slot the program never overwrites.
  int64_t strides[kMaxAxes];
};

// The outputs overlap neither themselves nor each other. An input that overlaps one has the same
// address for each element.
struct Launch {
  int axes;
  const int64_t* sizes;
  int operand_count;
  const Operand* operands;  // The first is an output, and gives the order of work.
};

}  // namespace fastops::fuse
