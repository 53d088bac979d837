// What clamp, hardtanh, relu6 and relu share.
#pragma once

#include "autograd/saved_bits.h"
#include "ops/bounds.h"

namespace fastops {

struct ClampOp : SavedBitsOp {
  using Allocate = at::Tensor (*)(const at::Tensor& input);

  ClampOp(const char* name, BoundRule rule, Allocate allocate)
      : SavedBitsOp(name, {.leads_to_input = rule == BoundRule::kAsActivation}),
        rule(rule),
        allocate(allocate) {}

  const BoundRule rule;
  const Allocate allocate;  // By which of PyTorch's rules the result gets its strides.
};

// Writes to `given`, or to a new tensor if that is undefined.
Outcome clamp_to_numbers(const ClampOp& op, const at::Tensor& x, const Bound& low,
                         const Bound& high, const at::Tensor& given);

}  // namespace fastops
