// scale_clamp's scale or bias, in a form that the kernels read.
#pragma once

#include "runtime/dtypes.h"

namespace fastops {

// Converts a tensor that arithmetic in `math` cannot read. It may be undefined, and stays so.
// Nothing if it is not real.
inline std::optional<at::Tensor> as_broadcast_param(const at::Tensor& tensor, at::ScalarType math) {
  if (!tensor.defined()) return tensor;
  const DType dtype = dtype_of(tensor);
  if (dtype == DType::kOpaque) return std::nullopt;
  return is_float(dtype) && math_dtype(dtype) == dtype_of(math) ? tensor : tensor.to(math);
}

}  // namespace fastops
