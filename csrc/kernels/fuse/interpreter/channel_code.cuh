// The three parts of a program with channels, in their machine form.
//
// A whole block waits for parts 0 and 2, so their latency counts. The evaluator with 64-bit
// registers has no superinstructions and must branch on types, so it runs a part only as far as the
// last 64-bit step.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/fuse/interpreter/evaluator.cuh"

namespace fastops::fuse {

class ChannelCode {
 public:
  ChannelCode(const Program& program, std::span<const Step> epilogue, const SlotMap& slots,
              CastRules rules)
      : plain_(rules), wide_(rules) {
    const std::span steps(program.steps, program.step_count);
    const auto steps_of = [&](int part) {
      return std::ranges::equal_range(steps, part, {}, &Step::part);
    };
    plain_.append(steps_of(1), slots), plain_.append_stop();
    std::vector<Step> last(steps_of(2).begin(), steps_of(2).end());
    last.insert(last.end(), epilogue.begin(), epilogue.end());
    const SlotMap scalars{1, program.row_slot_bytes, 0};
    starts_[0] = append(steps_of(0), scalars);
    starts_[1] = append(last, scalars);
  }

  // Part 1 is at its start.
  FASTOPS_DEVICE const Code<float>& for_elements() const { return plain_; }

  // Part 0 or part 2.
  FASTOPS_DEVICE void run_scalars(int part, const Slots<1>& slots) const {
    const Starts starts = starts_[part / 2];
    Evaluator<double, 1> first(slots, wide_);
    if (starts.wide != kEmpty) first.run(starts.wide);
    if (starts.plain != kEmpty) Evaluator<float, 1>(first, plain_).run(starts.plain);
  }

 private:
  static constexpr int kEmpty = -1;

  struct Starts {
    int wide, plain;
  };

  Starts append(std::span<const Step> steps, const SlotMap& slots) {
    size_t wide_count = steps.size();
    while (wide_count > 0 && width_of(steps[wide_count - 1].type) < 8) --wide_count;
    const auto start_in = [&](auto& code, std::span<const Step> own) {
      if (own.empty()) return kEmpty;
      const int start = code.count;
      code.append(own, slots), code.append_stop();
      return start;
    };
    return {start_in(wide_, steps.first(wide_count)), start_in(plain_, steps.subspan(wide_count))};
  }

  Starts starts_[2];
  Code<float> plain_;
  Code<double> wide_;
};

}  // namespace fastops::fuse
