// A program as a kernel reads it from its parameters.
#pragma once

#include <optional>

#include "kernels/core/launch.h"
#include "kernels/fuse/program.h"

namespace fastops::fuse {

// Choosing a step takes longer than most steps do. So the usual dtypes of a slot have cases of
// their own in the evaluator's switch, and so have the commonest pairs of steps. At most one of a
// pair has constants, and if both have a slot, those have one dtype.
struct Case {
  Opcode first;
  DType slot_dtype = DType::kOpaque;  // Any.
  std::optional<Opcode> second = std::nullopt;
};

constexpr int kOpcodes = static_cast<int>(Opcode::kFastSigmoid) + 1;

// The wide kernel has only the first of them: no pairs, and no more dtypes than it must.
constexpr auto kCases = [] {
  using enum Opcode;
  using enum DType;
  struct {
    Case list[144];
    int count = 0, wide_count = 0;
  } cases{};
  const auto add = [&](Case one) { cases.list[cases.count++] = one; };
  constexpr Opcode kOfSlot[] = {kScaleAddSlot, kAddScaledSlot, kMultiplySlot, kAffineMultiplySlot};
  for (int opcode = 0; opcode < kOpcodes; ++opcode) add({Opcode(opcode)});
  for (const Opcode op : kOfSlot) add({op, kBFloat16}), add({op, kFloat16});
  cases.wide_count = cases.count;

  for (const Opcode move : {kLoad, kFetch, kStore}) add({move, kBool});
  for (const DType dtype : {kFloat32, kBFloat16, kFloat16}) {
    for (const Opcode move : {kLoad, kFetch, kStore}) add({move, dtype});
    for (const Opcode op : kOfSlot) add({kLoad, dtype, op}), add({op, dtype, kStore});
    for (const Opcode op : {kAffine, kMultiply, kAffineMultiply, kScaleAdd, kAddScaled}) {
      add({op, dtype, kStore});
    }
    add({kLoad, dtype, kAffine});
    add({kKeep, dtype, kLoad});
    add({kFetch, dtype, kDivide});
  }
  add({kLoad, kUInt8}), add({kLoad, kUInt8, kAffine});  // Images.
  return cases;
}();

// Turns a slot's place in a Program into bytes from the start of the warp's slots, where a thread
// has `elements` elements. slots.cuh has the picture.
constexpr int slot_offset(int place, int elements) {
  const int own_bytes = place * elements;
  return own_bytes / kVectorBytes * kVectorBytes * kWarpSize + own_bytes % kVectorBytes;
}

constexpr int bytes_per_warp(int slot_bytes, int elements) {
  return ceil_div(slot_bytes * elements, kVectorBytes) * kVectorBytes * kWarpSize;
}

template <typename Word>
struct alignas(8) Instruction {
  // Whole words, since smaller fields would cost the evaluator instructions at every step. The
  // upper half of each is the slot_offset() of one step of a pair.
  uint32_t slot_and_case;
  uint32_t slot_and_dtypes;
  Word a, b;

  constexpr int switch_case() const { return slot_and_case & 0xff; }  // An index of kCases.
  constexpr int first_slot() const { return slot_and_case >> 16; }
  constexpr int second_slot() const { return slot_and_dtypes >> 16; }
  constexpr DType slot_dtype() const { return DType(slot_and_dtypes >> 8 & 0xff); }
  constexpr DType type() const { return DType(slot_and_dtypes & 0xff); }
};

template <typename Word>
struct Code {
  // In code.cpp, for float and double.
  Code(const Program& program, CastRules rules, int elements);

  int count = 0;
  CastRules rules;
  Instruction<Word> instructions[kMaxSteps];
};

}  // namespace fastops::fuse
