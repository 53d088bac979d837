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

constexpr Candidates kCandidates(kCases), kRowCandidates(kRowCases),
    kChannelCandidates(kChannelCases);

bool fits(const Case& one, std::span<const Step> steps) {
  const auto has_dtype = [&](const Step& own) {
    return one.slot_dtype == DType::kOpaque || !has(own.opcode, flag::kTypedSlot) ||
           own.slot_dtype == one.slot_dtype;
  };
  if (one.is_int32 != (steps[0].type == DType::kInt32)) return false;
  if (!one.second) return has_dtype(steps[0]);
  return steps.size() > 1 && steps[1].opcode == one.second && steps[1].type == steps[0].type &&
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
    if (number < cases.count_for<Word>(/*has_int32=*/true) && fits(one, steps)) {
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
  // Each case of these two has an opcode that only its own kernel has.
  if (const auto found = find<Word>(kRowCases, kRowCandidates, kCount, steps)) return *found;
  if (const auto found = find<Word>(kChannelCases, kChannelCandidates, kCount, steps))
    return *found;
  return *find<Word>(kCases, kCandidates, 0, steps);
}

// A word carries an integer's bits as they are.
template <typename Word>
Word word_of(Constant constant, DType type) {
  if (type == DType::kInt32) return std::bit_cast<float>(static_cast<int32_t>(constant.integer));
  return std::bit_cast<double>(constant);
}

}  // namespace

template <typename Word>
int Code<Word>::append(std::span<const Step> steps, const SlotMap& slots) {
  while (!steps.empty()) {
    const auto [number, is_pair] = choose<Word>(steps);
    const Step &first = steps[0], &last = steps[is_pair];
    const Step& op = has(last.opcode, flag::kA) || has(last.opcode, flag::kB) ? last : first;
    const auto offset = [&](const Step& step) -> uint32_t { return slots.offset_of(step); };
    const uint32_t dtypes = static_cast<int>(first.slot_dtype) << 8 | static_cast<int>(first.type);
    instructions[count++] = {number,
                             offset(has(first.opcode, flag::kSlot) ? first : last) << 16 |
                                 (is_pair ? offset(last) : dtypes),
                             word_of<Word>(op.a, op.type), word_of<Word>(op.b, op.type)};
    steps = steps.subspan(1 + is_pair);
  }
  return count;
}

template <typename Word>
int Code<Word>::append_stop() {
  instructions[count++] = {Instruction<Word>::kStop, static_cast<uint32_t>(DType::kFloat32)};
  return count;
}

template struct Code<float>;
template struct Code<double>;

}  // namespace fastops::fuse
