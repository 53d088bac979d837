// scale_clamp's gradients. That of x takes one kernel and the bit mask. Those of scale and bias are
// sums of the masked gradient, which is a temporary of the input's size.
#pragma once

#include "ops/saved_mask.h"
#include "ops/table_operand.h"

namespace fastops {

struct ScaleClampBackward : Differentiable<ScaleClampBackward> {
  static constexpr int kInputs = 3;

  struct Inputs {
    const at::Tensor &x, &scale, &bias;
  };

  struct Saved {
    at::ScalarType x_type, math;
    double constant_scale;
    bool for_x, for_scale, for_bias;
  };

  // Before forward, which runs with gradients off.
  static Saved plan(const Inputs& in, double constant_scale, at::ScalarType math) {
    return {in.x.scalar_type(), math, constant_scale, needs_grad(in.x), needs_grad(in.scale),
            needs_grad(in.bias)};
  }

  static void save(AutogradContext* ctx, const Saved& saved, const Inputs& in,
                   const at::Tensor& mask, const at::Tensor& out) {
    save_inputs(
        ctx, {mask, saved.for_scale ? in.x : at::Tensor(), saved.for_x ? in.scale : at::Tensor()});
    ctx->saved_data["x_type"] = saved.x_type;
    ctx->saved_data["math"] = saved.math;
    ctx->saved_data["constant_scale"] = saved.constant_scale;
    ctx->saved_data["for_x"] = saved.for_x;
    save_order(ctx, out);
    if (saved.for_scale) ctx->saved_data["scale_sizes"] = in.scale.sizes();
    if (saved.for_bias) ctx->saved_data["bias_sizes"] = in.bias.sizes();
  }

  static Saved restore(AutogradContext* ctx) {
    auto& data = ctx->saved_data;
    return {data["x_type"].toScalarType(),     data["math"].toScalarType(),
            data["constant_scale"].toDouble(), data["for_x"].toBool(),
            data.count("scale_sizes") > 0,     data.count("bias_sizes") > 0};
  }

  static variable_list gradients(AutogradContext* ctx, Step step, const at::Tensor& incoming);
};

}  // namespace fastops
