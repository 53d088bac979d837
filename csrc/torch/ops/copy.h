// What other ops use of the copies.
#pragma once

#include "runtime/op.h"

namespace fastops {

// fastops.clone(x), which autograd records.
Outcome clone_tensor(const at::Tensor& x);

}  // namespace fastops
