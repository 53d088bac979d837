#include "kernels/fuse/code.h"

#include <algorithm>
#include <array>
#include <bit>

namespace fastops::fuse {
namespace {

// The cases that begin with an opcode, longest first. The last is the opcode's own.
constexpr auto kCandidates = [] {
  std::array<std::array<uint8_t, 24>, kOpcodes> candidates{};
  int counts[kOpcodes] = {};
  for (const bool is_pair : {true, false}) {
    for (int number = kCases.count - 1; number >= 0; --number) {
      const Case& one = kCases.list[number];
      const int opcode = static_cast<int>(one.first);
      if (one.second.has_value() == is_pair) candidates[opcode][counts[opcode]++] = number;
    }
  }
  return candidates;
}();

bool is_move(Opcode opcode) { return opcode <= Opcode::kKeep; }

bool has_slot(Opcode opcode) {
  return opcode <= Opcode::kStoreY ||
         (opcode >= Opcode::kScaleAddSlot && opcode <= Opcode::kAffineMultiplySlot);
}

bool fits(const Case& one, const Step* step, const Step* end) {
  const auto has_dtype = [&](const Step& own) {
    return one.slot_dtype == DType::kOpaque || !has_slot(own.opcode) ||
           own.slot_dtype == one.slot_dtype;
  };
  if (!one.second) return has_dtype(*step);
  return step + 1 != end && step[1].opcode == one.second && has_dtype(step[0]) &&
         has_dtype(step[1]);
}

}  // namespace

template <typename Word>
Code<Word>::Code(const Program& program, CastRules rules, int elements) : rules(rules) {
  const int case_count = sizeof(Word) == 8 ? kCases.wide_count : kCases.count;
  const Step* const end = program.steps + program.step_count;
  for (const Step* first = program.steps; first != end;) {
    const uint32_t number =
        *std::ranges::find_if(kCandidates[static_cast<int>(first->opcode)], [&](int candidate) {
          return candidate < case_count && fits(kCases.list[candidate], first, end);
        });
    const Step* last = first + kCases.list[number].second.has_value();
    const Step& op = is_move(first->opcode) ? *last : *first;
    const auto upper_half = [&](const Step* step) -> uint32_t {
      return slot_offset(step->slot, elements) << 16;
    };
    // A double carries an integer's bits as they are.
    instructions[count++] = {
        upper_half(first) | number,
        upper_half(last) | static_cast<int>(first->slot_dtype) << 8 | static_cast<int>(first->type),
        static_cast<Word>(std::bit_cast<double>(op.a)),
        static_cast<Word>(std::bit_cast<double>(op.b))};
    first = last + 1;
  }
}

template struct Code<float>;
template struct Code<double>;

}  // namespace fastops::fuse
