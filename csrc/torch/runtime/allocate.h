// New tensors with the strides that PyTorch would give them. Its two rules agree on the order of
// the dimensions, and differ in the strides of those with size 1 or 0.
#pragma once

#include <ATen/ExpandUtils.h>
#include <ATen/core/Tensor.h>

#include "runtime/device.h"

namespace fastops {

// Where to write a tensor's elements. A copy-on-write tensor gets memory of its own here, and torch
// takes that from whichever device is current.
inline void* writable_data(const at::Tensor& tensor) {
  const device::Guard guard(tensor.device());
  return tensor.mutable_data_ptr();
}

// The strides of a dense tensor in the same order as `tensor`.
inline at::DimVector dense_strides(const at::Tensor& tensor) {
  if (tensor.is_non_overlapping_and_dense()) return at::DimVector(tensor.strides());
  return at::DimVector(at::infer_dense_strides(tensor.sizes(), tensor.strides()));
}

// The rule of empty_like, which hardtanh, clone and `to` follow.
inline at::Tensor allocate_like(const at::Tensor& input, at::ScalarType dtype) {
  if (input.is_non_overlapping_and_dense()) {
    return device::allocate(input.sizes(), input.strides(), dtype, input.device());
  }
  return device::allocate(input.sizes(), dense_strides(input), dtype, input.device());
}

// Undefined if the format needs another rank.
inline at::Tensor allocate_like(const at::Tensor& input, at::ScalarType dtype,
                                at::MemoryFormat format) {
  if (format == at::MemoryFormat::Preserve) return allocate_like(input, dtype);
  const bool fits = (format != at::MemoryFormat::ChannelsLast || input.dim() == 4) &&
                    (format != at::MemoryFormat::ChannelsLast3d || input.dim() == 5);
  return fits ? at::Tensor(device::allocate(input.sizes(), format, dtype, input.device()))
              : at::Tensor();
}

// The rule of TensorIterator, which relu, clamp, hardsigmoid and hardswish follow.
inline at::Tensor allocate_elementwise(const at::Tensor& input) {
  for (const auto format : {at::MemoryFormat::Contiguous, at::MemoryFormat::ChannelsLast}) {
    if (input.is_contiguous(format)) {
      return device::allocate(input.sizes(), format, input.scalar_type(), input.device());
    }
  }
  return allocate_like(input, input.scalar_type());
}

inline at::Tensor allocate_contiguous(c10::IntArrayRef sizes, at::ScalarType dtype,
                                      c10::Device where) {
  return device::allocate(sizes, at::MemoryFormat::Contiguous, dtype, where);
}

}  // namespace fastops
