// Whether tensors share memory. Both answers err on the side of yes.
#pragma once

#include <ATen/core/Tensor.h>

namespace fastops::fused {

bool may_overlap_itself(const at::Tensor& tensor);
bool may_overlap(const at::Tensor& a, const at::Tensor& b);

}  // namespace fastops::fused
