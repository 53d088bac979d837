#include "kernels/fuse/isa/code.h"

#include <bit>

namespace fastops::fuse {
namespace {

// For each opcode, the numbers of the cases that begin with it, best first.
struct Candidates {
  uint8_t numbers[kOpcodeCount][32] = {};
  int counts[kOpcodeCount] = {};

  constexpr explicit Candidates(const Cases& cases) {
    for (const bool is_pair : {true, false}) {
      for (int number = cases.count - 1; number >= 0; --number) {
        const Case& one = cases.list[number];
        const int opcode = static_cast<int>(one.first);
        if (one.second.has_value() == is_pair) numbers[opcode][counts[opcode]++] = number;
      }
    }
  }
};

constexpr Candidates kCandidates(kCases), kRowCandidates(kRowCases);

bool fits(const Case& one, std::span<const Step> steps) {
  const auto has_dtype = [&](const Step& own) {
    return one.slot_dtype == DType::kOpaque || !has(own.opcode, flag::kTypedSlot) ||
           own.slot_dtype == one.slot_dtype;
  };
  if (!one.second) return has_dtype(steps[0]);
  return steps.size() > 1 && steps[1].opcode == one.second &&
         steps[1].is_per_row == steps[0].is_per_row && has_dtype(steps[0]) && has_dtype(steps[1]);
}

struct Choice {
  uint32_t number;
  bool is_pair;
};

template <typename Word>
std::optional<Choice> find(const Cases& cases, const Candidates& candidates, uint32_t first_number,
                           std::span<const Step> steps) {
  const int opcode = static_cast<int>(steps[0].opcode);
  for (const int number : std::span(candidates.numbers[opcode], candidates.counts[opcode])) {
    const Case& one = cases.list[number];
    if (number < cases.count_for<Word>() && fits(one, steps)) {
      return Choice{first_number + number, one.second.has_value()};
    }
  }
  return std::nullopt;
}

// The case for the first of `steps`, or the first two.
template <typename Word>
Choice choose(std::span<const Step> steps) {
  constexpr int kCount = kCases.count_for<Word>();
  if (steps[0].is_per_row) {
    return *find<Word>(kCases, kCandidates, kCount + kRowCases.count_for<Word>(), steps);
  }
  const auto of_rows = find<Word>(kRowCases, kRowCandidates, kCount, steps);
  return of_rows ? *of_rows : *find<Word>(kCases, kCandidates, 0, steps);
}

}  // namespace

template <typename Word>
int Code<Word>::append(std::span<const Step> steps, const SlotMap& slots) {
  while (!steps.empty()) {
    const auto [number, is_pair] = choose<Word>(steps);
    const Step &first = steps[0], &last = steps[is_pair];
    const Step& op = has(last.opcode, flag::kA) || has(last.opcode, flag::kB) ? last : first;
    const auto offset = [&](const Step& step) -> uint32_t {
      return slots.offset_of(step.slot, step.is_per_row || has(step.opcode, flag::kRowSlot));
    };
    const uint32_t dtypes = static_cast<int>(first.slot_dtype) << 8 | static_cast<int>(first.type);
    // A double carries an integer's bits as they are.
    instructions[count++] = {number,
                             offset(has(first.opcode, flag::kSlot) ? first : last) << 16 |
                                 (is_pair ? offset(last) : dtypes),
                             static_cast<Word>(std::bit_cast<double>(op.a)),
                             static_cast<Word>(std::bit_cast<double>(op.b))};
    steps = steps.subspan(1 + is_pair);
  }
  return count * sizeof(Instruction<Word>);
}

template <typename Word>
int Code<Word>::append_stop() {
  instructions[count++] = {Instruction<Word>::kStop, static_cast<uint32_t>(DType::kFloat32)};
  return count * sizeof(Instruction<Word>);
}

template struct Code<float>;
template struct Code<double>;

}  // namespace fastops::fuse
