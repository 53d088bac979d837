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
    Evaluator<double, 1> first(slots, wide_);
    if constexpr (kIsSpecialized) {
      part ? first.run(PartNumber<2>()) : first.run(PartNumber<0>());
      Evaluator<float, 1> rest(first, plain_);
      part ? rest.run(PartNumber<kRestOfPart2>()) : rest.run(PartNumber<kRestOfPart0>());
    } else {
      const Starts starts = starts_[part / 2];
      if (starts.wide != kEmpty) first.run(starts.wide);
      if (starts.plain != kEmpty) Evaluator<float, 1>(first, plain_).run(starts.plain);
    }
  }

  // Calls add(a specialized kernel's number for it, its code, its start) for each run of steps.
  template <typename F>
  void list_parts(F add) const {
    add(1, plain_, 0);
    for (const int part : {0, 2}) {
      const Starts starts = starts_[part / 2];
      if (starts.wide != kEmpty) add(part, wide_, starts.wide);
      if (starts.plain != kEmpty) add(part ? kRestOfPart2 : kRestOfPart0, plain_, starts.plain);
    }
  }

 private:
  static constexpr int kEmpty = -1;
  static constexpr int kRestOfPart0 = 3, kRestOfPart2 = 4;  // After their last 64-bit step.

  struct Starts {
    int wide, plain;
  };

  Starts append(std::span<const Step> steps, const SlotMap& slots);

  Starts starts_[2];
  Code<float> plain_;
  Code<double> wide_;
};

}  // namespace fastops::fuse
