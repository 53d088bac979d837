// scale_clamp's gradients. That of x takes one kernel and the saved bits. Those of scale and bias
// are sums of the gradient that passes, which is a temporary of the input's size.
#pragma once

#include "autograd/saved_bits.h"

namespace fastops {

// `scale` and `bias` are the broadcast parameters that the kernel read, or undefined for constants.
// At least one of the three inputs needs a gradient.
void record_scale_clamp(const SavedBitsOp& op, const at::Tensor& out, const at::Tensor& bits,
                        const at::Tensor& x, const at::Tensor& scale, const at::Tensor& bias,
                        double constant_scale, at::ScalarType math);

}  // namespace fastops
