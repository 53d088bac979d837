// What other ops use of the copies.
#pragma once

#include "runtime/op.h"

namespace fastops {

// fastops.clone(x), which autograd records.
Outcome clone_tensor(const at::Tensor& x);

// Tells autograd that `destination` has been given the values of `source`. Its old values get a
// gradient of zeros, which can be spared if they get one through `source` anyway.
void record_copy(const at::Tensor& destination, const at::Tensor& source,
                 bool spares_zeros = false);

}  // namespace fastops
