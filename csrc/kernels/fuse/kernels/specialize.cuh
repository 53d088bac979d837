// Runs a launch on a specialized kernel, if the context has one for it.
#pragma once

#include <climits>
#include <optional>

#include "kernels/fuse/io/operands.cuh"
#include "kernels/fuse/isa/specialization.h"
#include "kernels/fuse/kernels/launch.h"

namespace fastops::fuse {

// Describes a kernel to the Specializer.
class KernelRequest {
 public:
  // The kernel is `name` in `header`.
  KernelRequest(const char* header, const char* name) : header_(header), name_(name) {}

  // Up to `end`, or else to the next stop.
  template <typename Word>
  void set_steps(int part, const Code<Word>& code, int start, int end = INT_MAX) {
    Specialization::Part& own = known.parts[part];
    own.start = start, own.steps.first = step_count_;
    for (int i = start; i < end && code.instructions[i].switch_case != Instruction<Word>::kStop;
         ++i) {
      const Instruction<Word>& step = code.instructions[i];
      known.steps[step_count_++] = {int(step.switch_case), int(step.fields)};
    }
    own.steps.end = step_count_;
  }

  // Null if there is an `obstacle`, or no kernel. The context's report then says why.
  const void* find(const Context& context, const Program& program, Reason obstacle = nullptr) const;

  Specialization known{};

 private:
  const char *header_, *name_;
  int step_count_ = 0;
};

// For a kernel that moves its operands through io/pipeline.cuh.
class SpecializedLaunch : public KernelRequest {
  using Range = Specialization::Range;

 public:
  // The kernel takes `params`, which `operands` are among.
  SpecializedLaunch(const Piece& piece, const char* header, const char* name, const void* params,
                    const Operands& operands);

  // For part 0, before any other part.
  void set_invariant_inputs(Range groups);
  void set_groups(int part, Range inputs, Range outputs, bool is_loop);

  // Nothing if the evaluator must run it.
  std::optional<Status> launch();

 private:
  std::span<Specialization::Group> groups_in(Range range) {
    return {known.groups + range.first, known.groups + range.end};
  }

  // Gives the group's members places in the staging area, and returns where those end.
  int stage(Specialization::Group& group, int start);

  const Piece& piece_;
  const void* params_;
  int invariant_bytes_ = 0;  // Of a thread's staging area.
};

}  // namespace fastops::fuse
