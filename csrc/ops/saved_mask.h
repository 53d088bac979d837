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

  // grad * slope where the mask is set, else 0.
  at::Tensor apply(const at::Tensor& grad, double slope = 1) const;

  // The same from torch operators, for when a raw kernel would hide the computation from autograd
  // or from a transform.
  at::Tensor apply_in_torch(const at::Tensor& grad, double slope = 1) const;

 private:
  Outcome apply_in_kernel(const at::Tensor& grad, double slope) const;

  Step step_;
  at::Tensor bits_;
  at::DimVector strides_;
};

}  // namespace fastops
