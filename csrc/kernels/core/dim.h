// One dimension of a call's operands, and how many of each a launch has room for.
#pragma once

#include <cstdint>

namespace fastops {

template <int kOperands>
struct BasicDim {
  int64_t size;
  int64_t stride[kOperands];  // In elements; zero for the operands that a call does not have.
};

// For the engines. The rank is that after merging: each dimension adds to a launch's parameters.
constexpr int kMaxOperands = 5, kMaxRank = 12;

// For all the operands of one launch of the evaluator.
namespace fuse {
constexpr int kMaxTensors = 16, kMaxAxes = 16;
constexpr int kMaxPieceRank = 6;  // Of each operand, in a kernel's parameters.
using Axis = BasicDim<kMaxTensors>;
}  // namespace fuse

}  // namespace fastops
