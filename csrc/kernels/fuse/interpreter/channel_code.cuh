// The three parts of a program with channels, in their machine form.
//
// A whole block waits for parts 0 and 2, so their latency counts. The evaluator with 64-bit
// registers has no superinstructions and must branch on types, so it runs a part only as far as the
// last 64-bit step.
#pragma once

#include "kernels/fuse/interpreter/evaluator.cuh"

namespace fastops::fuse {

class ChannelCode {
 public:
  ChannelCode(const Program& program, std::span<const Step> epilogue, const SlotMap& slots,
              CastRules rules);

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

  Starts append(std::span<const Step> steps, const SlotMap& slots);

  Starts starts_[2];
  Code<float> plain_;
  Code<double> wide_;
};

}  // namespace fastops::fuse
