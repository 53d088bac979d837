// The ops. Each runs our kernel or declines; an invalid call is declined too, so that PyTorch
// raises its own error. The caller has passed check_thread(), and check_tensor() for every tensor.
// Optional tensors are undefined when absent.
#pragma once

#include <optional>

#include "ops/op.h"

namespace fastops {

using Bound = std::optional<at::Scalar>;

Outcome hardtanh(const at::Tensor& x, const at::Scalar& low, const at::Scalar& high, bool inplace);
Outcome relu6(const at::Tensor& x, bool inplace);
Outcome relu(const at::Tensor& x, bool inplace);
Outcome hardsigmoid(const at::Tensor& x, bool inplace);
Outcome hardswish(const at::Tensor& x, bool inplace);

// In place, `out` is ignored.
Outcome clamp(Op op, const at::Tensor& x, const Bound& low, const Bound& high, bool inplace,
              const at::Tensor& out);
Outcome clamp(Op op, const at::Tensor& x, const at::Tensor& low, const at::Tensor& high,
              bool inplace, const at::Tensor& out);

Outcome copy_into(const at::Tensor& destination, const at::Tensor& source);
Outcome copy(Step step, const at::Tensor& x, at::ScalarType dtype, at::MemoryFormat format);
Outcome contiguous(const at::Tensor& x, at::MemoryFormat format);

// Every `op` but kSum takes the mean. No `dims` means all.
Outcome reduce_dims(Op op, const at::Tensor& x, c10::IntArrayRef dims, bool keepdim,
                    std::optional<at::ScalarType> dtype, const at::Tensor& out);

// Pools the last `spatial_dims` dimensions to size 1.
Outcome global_avg_pool(const at::Tensor& x, int spatial_dims);

// The fused ops. Python raises their errors.

// A tensor, or else a number.
struct Coefficient {
  at::Tensor tensor;
  Bound number;
};

struct ScaleClampOptions {
  Bound low, high;
  bool rounds;
  std::optional<at::ScalarType> dtype;
  at::MemoryFormat format;
};

Outcome scale_clamp(const at::Tensor& x, const Coefficient& scale, const Coefficient& bias,
                    const ScaleClampOptions& options, const at::Tensor& out);
Outcome masked_mean(const at::Tensor& x, const at::Tensor& mask, c10::IntArrayRef dims,
                    bool keepdim);
Outcome clamp_mean(const at::Tensor& x, const Bound& low, const Bound& high, c10::IntArrayRef dims,
                   bool keepdim);

struct SwigluOptions {
  std::optional<double> limit;
  double alpha, up_bias;
  bool interleaved;
};

// `x` is the gate if `up` is defined, and otherwise holds both.
Outcome clamped_swiglu(const at::Tensor& x, const at::Tensor& up, const SwigluOptions& options);

}  // namespace fastops
