// Whether a raw kernel may stand in for PyTorch. Each check returns a Reason if it may not.
#pragma once

#include <optional>

#include "kernels/common/dtype.h"
#include "ops/op.h"

namespace fastops {

// No mode, transform or tracer is active on this thread.
Reason check_thread();

// An ordinary tensor on a GPU that we have code for, whose memory holds its values.
Reason check_tensor(const at::Tensor& tensor);

// Whether autograd would record an op on `tensor`.
bool needs_grad(const at::Tensor& tensor);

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

std::optional<DType> dtype_of(at::ScalarType type);
std::optional<DType> float_dtype_of(const at::Tensor& tensor);

// 0 if the build has no code for the device.
int sm_count(c10::Device where);

}  // namespace fastops
