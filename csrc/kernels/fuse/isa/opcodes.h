// The list in opcodes.def, as an enum and as a table of names and flags.
#pragma once

#include <cstdint>
#include <iterator>

#include "kernels/core/dtype.h"

namespace fastops::fuse {

enum class Opcode : uint8_t {
#define OPCODE(name, flags) k##name,
#include "kernels/fuse/isa/opcodes.def"
#undef OPCODE
};

namespace flag {

// The constants that a step reads.
constexpr unsigned kA = 1 << 0, kB = 1 << 1;

// The only types that it computes in. Otherwise it has float, double and the integers.
constexpr unsigned kFloatOnly = 1 << 2, kRealOnly = 1 << 3, kIntegerOnly = 1 << 4;

// Only the kernels with rows have it. Such a step may also reduce a row into r.
constexpr unsigned kRowsKernel = 1 << 5, kReducesRow = 1 << 6 | kRowsKernel;

// It reads or writes a slot, which has the step's own type unless a further flag says otherwise.
constexpr unsigned kSlot = 1 << 7;
constexpr unsigned kTypedSlot = 1 << 8 | kSlot;                     // Either of the next two.
constexpr unsigned kCastsSlot = 1 << 9 | kTypedSlot;                // Any dtype.
constexpr unsigned kFloatSlot = 1 << 10 | kTypedSlot | kFloatOnly;  // float32, or 16 bits.
constexpr unsigned kRowSlot = 1 << 11 | kSlot | kRowsKernel;        // One of the row's slots.

// Each of these is for one of the two kernels with rows.
constexpr unsigned kAccumulates = 1 << 12 | kSlot | kRowsKernel;
constexpr unsigned kOfLongRow = 1 << 13 | kRowSlot | kFloatOnly;

// It is a call of out_of_line() in arithmetic.cuh, with x or with both registers.
constexpr unsigned kCall = 1 << 14, kCallOfTwo = 1 << 15 | kCall;

// Only the channels kernel has it. Its slot is one of a channel's values, or else one of its sums.
constexpr unsigned kChannelsKernel = 1 << 16;
constexpr unsigned kChannelSlot = 1 << 17 | kChannelsKernel | kSlot | kFloatOnly;
constexpr unsigned kSumsChannel = 1 << 18 | kChannelsKernel | kSlot | kFloatOnly;

// Its result comes from CUDA's math library, and is not correctly rounded.
constexpr unsigned kMathLibrary = 1 << 19 | kRealOnly;

constexpr struct {
  const char* name;
  unsigned flags;
} kOpcodeTable[] = {
#define OPCODE(name, flags) {#name, flags},
#include "kernels/fuse/isa/opcodes.def"
#undef OPCODE
};

}  // namespace flag

constexpr int kOpcodeCount = std::size(flag::kOpcodeTable);

constexpr const char* name_of(Opcode opcode) {
  return flag::kOpcodeTable[static_cast<int>(opcode)].name;
}

constexpr bool has(Opcode opcode, unsigned flags) {
  return (flag::kOpcodeTable[static_cast<int>(opcode)].flags & flags) == flags;
}

// kRowsKernel, kChannelsKernel, or 0 for an opcode that every kernel has.
constexpr unsigned kernel_of(Opcode opcode) {
  return flag::kOpcodeTable[static_cast<int>(opcode)].flags &
         (flag::kRowsKernel | flag::kChannelsKernel);
}

constexpr bool computes_in(Opcode opcode, DType type) {
  if (has(opcode, flag::kFloatOnly)) return type == DType::kFloat32;
  return !has(opcode, is_integer(type) ? flag::kRealOnly : flag::kIntegerOnly);
}

// In float32, rsqrt is one instruction.
constexpr bool calls_math_library(Opcode opcode, DType type) {
  return has(opcode, flag::kMathLibrary) || (opcode == Opcode::kRsqrt && type == DType::kFloat64);
}

}  // namespace fastops::fuse
