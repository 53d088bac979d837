// What backward needs to know about a reduction's input.
#pragma once

#include "autograd/saving.h"
#include "runtime/dim_set.h"

namespace fastops {

struct SavedReduction {
  at::DimVector sizes, strides;
  at::ScalarType dtype;
  DimSet dims;

  static void save(AutogradContext* ctx, const at::Tensor& x, DimSet dims) {
    ctx->saved_data["sizes"] = x.sizes();
    ctx->saved_data["dims"] = static_cast<int64_t>(dims.bits());
    ctx->saved_data["dtype"] = x.scalar_type();
    save_order(ctx, x);
  }

  explicit SavedReduction(AutogradContext* ctx)
      : sizes(ctx->saved_data["sizes"].toDimVector()),
        strides(saved_order(ctx, sizes)),
        dtype(ctx->saved_data["dtype"].toScalarType()),
        dims(ctx->saved_data["dims"].toInt()) {}

  int64_t terms() const { return dims.terms(sizes); }

  // A tensor of the result's shape, made to broadcast against the input.
  at::Tensor with_dims_kept(const at::Tensor& result) const {
    return result.reshape(dims.reduced_sizes(sizes, /*keepdim=*/true));
  }

  // The gradient takes the input's memory order, so that the next op finds its operands alike.
  at::Tensor allocate_gradient(c10::Device where) const {
    return device::allocate(sizes, strides, dtype, where);
  }
};

}  // namespace fastops
