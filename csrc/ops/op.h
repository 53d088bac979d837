// The ops' names, and what a call to one returns.
#pragma once

#include <ATen/core/Tensor.h>

namespace fastops {

enum class Op {
  kHardtanh,
  kRelu6,
  kRelu,
  kHardsigmoid,
  kHardswish,
  kClamp,
  kClampMin,
  kClampMax,
  kCopyInto,
  kCopy,
  kClone,
  kContiguous,
  kMean,
  kSum,
  kAdaptiveAvgPool,
  kScaleClamp,
  kMaskedMean,
  kClampMean,
  kClampedSwiglu,
};

constexpr const char* name_of(Op op) {
  constexpr const char* kNames[] = {
      "hardtanh",    "relu6",       "relu",       "hardsigmoid",   "hardswish",
      "clamp",       "clamp_min",   "clamp_max",  "copy_",         "copy",
      "clone",       "contiguous",  "mean",       "sum",           "adaptive_avg_pool",
      "scale_clamp", "masked_mean", "clamp_mean", "clamped_swiglu"};
  return kNames[static_cast<int>(op)];
}

constexpr bool is_activation(Op op) { return op <= Op::kHardswish; }

// One direction of an op, as record() names it.
struct Step {
  Step(Op op, bool backward = false) : op(op), backward(backward) {}
  Op op;
  bool backward;

  std::string name() const { return c10::str(name_of(op), backward ? "_backward" : ""); }
};

// Why a call is left to PyTorch, or null if it is not.
using Reason = const char*;

constexpr Reason kUnsupportedDType = "there is no kernel for this dtype";
constexpr Reason kNoBound = "there is no bound";
constexpr Reason kBadBound = "a bound is NaN or out of range";
constexpr Reason kHookChangedInput = "a saved-tensor hook changed the input";
constexpr Reason kDifferentDevices = "the tensors are on different devices";
constexpr Reason kWrongRank = "the memory format needs another rank";
constexpr Reason kOutWithGradient = "out= is used with a gradient";
constexpr Reason kNoBroadcast = "the shapes do not broadcast";
constexpr Reason kTooManyDimensions = "the layout has too many dimensions";
constexpr Reason kTooLong = "the layout needs a counter past 2^31";
constexpr Reason kMisaligned = "a tensor is not aligned to its element size";

// A result, or the reason that there is none. A call that declines has written nothing.
struct Outcome {
  Outcome(at::Tensor result) : result(std::move(result)) {}
  Outcome(Reason declined) : declined(declined) {}
  at::Tensor result;
  Reason declined = nullptr;
};

}  // namespace fastops
