// Backward's side of the bit mask that a clamp-like op saves.
#pragma once

#include "ops/autograd.h"

namespace fastops {

class SavedMask {
 public:
  // Raises if `saved` is not what forward saved. `ctx` has the output's order.
  SavedMask(AutogradContext* ctx, Step step, const at::Tensor& saved, const at::Tensor& grad);

  const at::Tensor& bits() const { return bits_; }

  // A kernel that reads the mask writes to this.
  at::Tensor allocate_result(const at::Tensor& grad, at::ScalarType dtype) const;

  // `grad` times the op's slope where the mask is set, else 0. It can be differentiated again.
  at::Tensor apply(const at::Tensor& grad) const;

 private:
  double slope() const;
  Outcome apply_in_kernel(const at::Tensor& grad, const at::Tensor& input) const;
  at::Tensor apply_in_torch(const at::Tensor& grad, const at::Tensor& input) const;

  Step step_;
  at::Tensor bits_;
  at::DimVector strides_;
};

}  // namespace fastops
