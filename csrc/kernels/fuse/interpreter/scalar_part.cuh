// Part 0 or part 2 of a program with channels, which works on a channel's scalars.
//
// A whole block waits for it, so its latency counts. The evaluator with 64-bit registers has no
// superinstructions and must branch on types, so it runs only as far as the last 64-bit step.
#pragma once

#include "kernels/fuse/interpreter/evaluator.cuh"

namespace fastops::fuse {

class ScalarPart {
 public:
  ScalarPart() = default;

  // Appends the steps to the two codes.
  ScalarPart(std::span<const Step> steps, const SlotMap& slots, Code<double>& wide,
             Code<float>& plain) {
    size_t wide_count = steps.size();
    while (wide_count > 0 && width_of(steps[wide_count - 1].type) < 8) --wide_count;
    const auto append = [&](auto& code, std::span<const Step> own) {
      if (own.empty()) return kEmpty;
      const int start = code.count;
      code.append(own, slots), code.append_stop();
      return start;
    };
    wide_start_ = append(wide, steps.first(wide_count));
    plain_start_ = append(plain, steps.subspan(wide_count));
  }

  FASTOPS_DEVICE void run(const Slots<1>& slots, const Code<double>& wide,
                          const Code<float>& plain) const {
    Evaluator<double, 1> first(slots, wide);
    if (wide_start_ != kEmpty) first.run(wide_start_);
    if (plain_start_ != kEmpty) Evaluator<float, 1>(first, plain).run(plain_start_);
  }

 private:
  static constexpr int kEmpty = -1;

  int wide_start_, plain_start_;
};

}  // namespace fastops::fuse
