// What an op is, and what a call to one returns.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "kernels/api.h"

namespace fastops {

// Each op's file defines one constant of this type, or of one derived from it.
class Op {
 public:
  explicit Op(const char* name) : name(name), id(all().size()) { all().push_back(this); }
  Op(const Op&) = delete;

  static const Op& with_id(int64_t id) { return *all().at(id); }

  const char* const name;  // In the extension module, record() and the profiler.
  const int64_t id;        // An autograd node can save a number, but not a pointer.

 private:
  static std::vector<const Op*>& all() {
    static std::vector<const Op*> ops;
    return ops;
  }
};

// One direction of an op, as record() names it.
struct Step {
  Step(const Op& op, bool backward = false) : op(op), backward(backward) {}
  const Op& op;
  bool backward;

  std::string name() const { return c10::str(op.name, backward ? "_backward" : ""); }
};

// Why a call is left to PyTorch, beside the kernel library's reasons. An invalid call is declined
// too, so that PyTorch, or a fused op's definition, raises the error.
constexpr Reason kNoBound = "there is no bound";
constexpr Reason kBadBound = "a bound is NaN or out of range";
constexpr Reason kHookChangedInput = "a saved-tensor hook changed the input";
constexpr Reason kDifferentDevices = "the tensors are on different devices";
constexpr Reason kWrongRank = "the memory format needs another rank";
constexpr Reason kOutWithGradient = "out= is used with a gradient";

// A result, or the reason that there is none. A call that declines has written nothing.
struct Outcome {
  Outcome(at::Tensor result) : result(std::move(result)) {}
  Outcome(Reason declined) : declined(declined) {}
  at::Tensor result;
  Reason declined = nullptr;
};

// A number that may be absent. A tensor that is absent is undefined.
using Bound = std::optional<at::Scalar>;

}  // namespace fastops
