// A program in its machine form, as a kernel reads it from its parameters.
#pragma once

#include <optional>
#include <span>

#include "kernels/core/launch.h"
#include "kernels/fuse/isa/program.h"

namespace fastops::fuse {

// One case of the evaluator's switch. Dispatch takes longer than most steps do, so there are
// superinstructions: cases for the usual dtypes of a slot, and for the commonest pairs of steps. At
// most one step of a pair has constants, and if both have a slot, those have one dtype.
struct Case {
  Opcode first;
  DType slot_dtype = DType::kOpaque;  // Any.
  std::optional<Opcode> second = {};
  bool is_int32 = false;  // The kernels with 32-bit registers otherwise compute in float.
};

struct Cases {
  Case list[256];
  int count = 0;
  int wide_count = 0;   // The kernels with 64-bit registers have only the first so many,
  int float_count = 0;  // and those that are short of registers lack the cases for int32.

  constexpr void add(Case one) { list[count++] = one; }

  template <typename Word>
  constexpr int count_for(bool has_int32 = false) const {
    return sizeof(Word) == 8 ? wide_count : has_int32 ? count : float_count;
  }
};

// A case for every opcode with that kernel_of(). A kFloatSlot step cannot branch on its dtype, so
// it has one for each.
constexpr Cases required_cases(unsigned kernel) {
  Cases cases{};
  for (int number = 0; number < kOpcodeCount; ++number) {
    if (kernel_of(Opcode(number)) == kernel) cases.add({Opcode(number)});
  }
  for (int number = 0, opcodes = cases.count; number < opcodes; ++number) {
    const Opcode opcode = cases.list[number].first;
    if (!has(opcode, flag::kFloatSlot)) continue;
    cases.add({opcode, DType::kBFloat16}), cases.add({opcode, DType::kFloat16});
  }
  cases.wide_count = cases.count;
  return cases;
}

constexpr Cases kCases = [] {
  using enum Opcode;
  using enum DType;
  Cases cases = required_cases(/*kernel=*/0);
  constexpr Opcode kOfSlot[] = {kScaleAddSlot, kAddScaledSlot, kMultiplySlot, kAffineMultiplySlot};

  for (const Opcode move : {kLoad, kLoadY, kStore}) cases.add({move, kBool});
  for (const DType dtype : {kFloat32, kBFloat16, kFloat16}) {
    for (const Opcode move : {kLoad, kLoadY, kStore}) cases.add({move, dtype});
    for (const Opcode op : kOfSlot) cases.add({kLoad, dtype, op}), cases.add({op, dtype, kStore});
    for (const Opcode op : {kAffine, kMultiply, kAffineMultiply, kScaleAdd, kAddScaled}) {
      cases.add({op, dtype, kStore});
    }
    cases.add({kLoad, dtype, kAffine}), cases.add({kLoad, dtype, kClamp});
    cases.add({kClamp, dtype, kStore}), cases.add({kSelectWithinSlot, dtype, kStore});
    cases.add({kMoveToY, dtype, kLoad});
    cases.add({kLoadY, dtype, kDivide});
  }
  for (const DType dtype : {kBFloat16, kFloat16}) {
    for (const Opcode op : {kAddProduct, kSubtractProduct}) cases.add({kLoadY, dtype, op});
  }
  cases.add({kStoreY, kFloat32}), cases.add({kStoreSaturated, kFloat8E4M3});
  cases.add({kRsqrt, kFloat32, kStore});
  cases.add({kLoad, kUInt8}), cases.add({kLoad, kUInt8, kAffine});  // Images.

  cases.float_count = cases.count;
  for (int number = 0; number < cases.wide_count; ++number) {
    const Opcode opcode = cases.list[number].first;
    if (computes_in(opcode, kInt32)) cases.add({.first = opcode, .is_int32 = true});
  }
  return cases;
}();

// The rows kernel's switch has kCases for the elements, then these, and then kCases again for the
// row's scalars.
constexpr Cases kRowCases = [] {
  using enum Opcode;
  using enum DType;
  Cases cases = required_cases(flag::kRowsKernel);

  for (const DType dtype : {kFloat32, kBFloat16, kFloat16}) {
    for (const Opcode op : {kRowSum, kRowSumOfSquares, kRowMaximum, kRowMagnitude, kTimesRow,
                            kTimesRowSlot, kPlusRowSlot, kPartialSoftmax, kPartialPick}) {
      cases.add({kLoad, dtype, op});
    }
    for (const Opcode op : {kTimesRow, kTimesRowSlot, kAddTimesRowSlot})
      cases.add({op, dtype, kStore});
    for (const Opcode op : {kLoad, kMultiplySlot}) cases.add({op, dtype, kAccumulateSum});
  }
  cases.add({kTimesRow, kOpaque, kRoundToBFloat16}), cases.add({kTimesRow, kOpaque, kRoundToHalf});
  cases.float_count = cases.count;
  return cases;
}();

// The channels kernel's switch has kCases, and then these.
constexpr Cases kChannelCases = [] {
  using enum Opcode;
  using enum DType;
  Cases cases = required_cases(flag::kChannelsKernel);

  for (const DType dtype : {kFloat32, kBFloat16, kFloat16}) {
    for (const Opcode op : {kPlusChannel, kTimesChannel, kAffineByChannel}) {
      cases.add({kLoad, dtype, op}), cases.add({op, dtype, kStore});
    }
    cases.add({kAddTimesChannel, dtype, kStore}), cases.add({kLoadY, dtype, kAddTimesChannel});
  }
  for (const Opcode round : {kRoundToBFloat16, kRoundToHalf}) {
    cases.add({kAffineByChannel, kOpaque, round});
  }
  cases.float_count = cases.count;
  return cases;
}();

// A thread of the channels kernel has elements of up to this many channels, and a block those of
// as many as it has threads.
constexpr int kChannelsPerThread = 8, kChannelThreads = 256;

// Turns a Step's `slot` into bytes from the start of the warp's slots, where a thread has
// `elements` elements. slots.cuh has the picture.
constexpr int slot_offset(int place, int elements) {
  const int own_bytes = place * elements;
  return own_bytes / kVectorBytes * kVectorBytes * kWarpSize + own_bytes % kVectorBytes;
}

constexpr int bytes_per_warp(int slot_bytes, int elements) {
  return ceil_div(slot_bytes * elements, kVectorBytes) * kVectorBytes * kWarpSize;
}

// Where a warp has its slots: those of the elements, and then those of the rows.
struct SlotMap {
  int elements;
  int slot_bytes, row_slot_bytes;

  constexpr int offset_of(int place, bool is_per_row) const {
    return is_per_row ? bytes_per_warp(slot_bytes, elements) + slot_offset(place, 1)
                      : slot_offset(place, elements);
  }
  // A thread keeps its channels' sums among its row's slots. Their values are in a block's table.
  constexpr int offset_of(const Step& step) const {
    if (has(step.opcode, flag::kChannelSlot)) return step.slot * kChannelThreads;
    if (has(step.opcode, flag::kSumsChannel))
      return offset_of(step.slot * kChannelsPerThread, true);
    return offset_of(step.slot, step.is_per_row || has(step.opcode, flag::kRowSlot));
  }
  constexpr int warp_bytes() const {
    return bytes_per_warp(slot_bytes, elements) + bytes_per_warp(row_slot_bytes, 1);
  }
};

template <typename Word>
struct alignas(8) Instruction {
  // A case that the switch lacks ends the program. The switch tests its range anyway, so the loop
  // needs no test of its own.
  static constexpr uint32_t kStop = ~0u;

  uint32_t switch_case;
  // Packed, to save loads from the constant cache. The upper half is the slot_offset() of the first
  // step that has a slot. The lower is that of a pair's second step, or else a single step's
  // dtypes.
  uint32_t fields;
  Word a, b;

  constexpr int first_slot() const { return fields >> 16; }
  constexpr int second_slot() const { return fields & 0xffff; }
  constexpr DType slot_dtype() const { return DType(fields >> 8 & 0xff); }
  constexpr DType type() const { return DType(fields & 0xff); }
};

template <typename Word>
struct Code {
  explicit Code(CastRules rules) : rules(rules) {}

  // Each returns the number of the next instruction. In code.cpp, for float and double.
  int append(std::span<const Step> steps, const SlotMap& slots);
  int append_stop();

  int count = 0;
  CastRules rules;
  Instruction<Word> instructions[kMaxSteps + 2];  // The rows kernel has two stops.
};

}  // namespace fastops::fuse
