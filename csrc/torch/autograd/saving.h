// Putting tensors and layouts in a node's context, and getting them back.
#pragma once

#include <c10/util/strides.h>

#include "autograd/function.h"
#include "runtime/allocate.h"

namespace fastops {

// Keeps tensors that the caller passed in. Autograd refuses one that was made in inference mode,
// because it has no version counter, so that one is copied.
inline void save_inputs(AutogradContext* ctx, variable_list inputs) {
  for (at::Tensor& input : inputs) {
    if (input.defined() && input.is_inference()) input = input.clone();
  }
  ctx->save_for_backward(std::move(inputs));
}

// The memory order of `tensor`, for backward to give its result. A contiguous one needs no entry.
inline void save_order(AutogradContext* ctx, const at::Tensor& tensor) {
  if (!tensor.is_contiguous()) ctx->saved_data["strides"] = c10::IntArrayRef(dense_strides(tensor));
}

inline at::DimVector saved_order(AutogradContext* ctx, c10::IntArrayRef sizes) {
  const auto entry = ctx->saved_data.find("strides");
  return entry == ctx->saved_data.end() ? c10::contiguous_strides(sizes)
                                        : entry->second.toDimVector();
}

}  // namespace fastops
