// Whether tensors share memory. Both answers err on the side of yes.
#pragma once

#include "kernels/core/call.h"

#pragma GCC visibility push(default)

namespace fastops {

bool may_overlap_itself(const TensorView& tensor);
bool may_overlap(const TensorView& a, const TensorView& b);

}  // namespace fastops

#pragma GCC visibility pop
