// What autograd allows an op and its backward. Each check returns a Reason if it says no.
#pragma once

#include "runtime/op.h"

namespace fastops {

inline bool is_differentiable(at::ScalarType dtype) {
  return at::isFloatingType(dtype) || at::isComplexType(dtype);
}

// Whether autograd would record an op on `tensor`.
bool needs_grad(const at::Tensor& tensor);

// `tensor` may get a gradient with other strides than eager's. A result of cuDNN's attention may
// not: PyTorch plans that backward once for each shape, with the first gradient's strides.
Reason check_any_gradient_strides(const at::Tensor& tensor);

// PyTorch would agree to write into `tensor`, for an op that autograd records or not.
Reason check_writable(const at::Tensor& tensor, bool records_grad);

// `out` can take a result of this shape and dtype as it is, with no gradient involved.
Reason check_out(const at::Tensor& out, const at::Tensor& input, c10::IntArrayRef sizes,
                 at::ScalarType dtype);

// Backward may hand `tensor` to an op of ours, which autograd then records if it builds a graph.
Reason check_op_in_backward(const at::Tensor& tensor);

// Backward may run a raw kernel on `tensor`, which also means that no graph is built from it.
Reason check_backward(const at::Tensor& tensor);

// The same, with a saved input that had the gradient's dtype.
Reason check_backward(const at::Tensor& grad, const at::Tensor& saved);

}  // namespace fastops
