// The gated activation of gpt-oss and similar models.
#include <ATen/OpMathType.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "autograd/saving.h"
#include "ops/bounds.h"
#include "python/method.h"
#include "runtime/launch.h"

namespace fastops {
namespace {

const Op kClampedSwiglu("clamped_swiglu");

struct SwigluOptions {
  std::optional<double> limit;
  double alpha, up_bias;
  bool interleaved;
};

struct Parts {
  at::Tensor gate, up;
};

Parts split(const at::Tensor& x, bool interleaved) {
  const int64_t size = x.size(-1);
  if (interleaved) return {x.slice(-1, 0, size, 2), x.slice(-1, 1, size, 2)};
  return {x.slice(-1, 0, size / 2), x.slice(-1, size / 2, size)};
}

// Neighbours along the last dimension as single elements, or undefined if the layout has none.
at::Tensor packed(const at::Tensor& x) {
  const auto outer = x.strides().slice(0, x.dim() - 1);
  if (x.stride(-1) != 1 || x.storage_offset() % 2 ||
      std::any_of(outer.begin(), outer.end(), [](int64_t stride) { return stride % 2; })) {
    return {};
  }
  return x.view(x.element_size() == 2   ? at::kInt
                : x.element_size() == 4 ? at::kLong
                                        : at::kComplexDouble);
}

Bound lower_limit(const SwigluOptions& options) {
  return options.limit ? Bound(-*options.limit) : std::nullopt;
}

// Nothing if the limit is not one that the kernels take.
std::optional<kernels::Swiglu> kernel_arguments(DType dtype, const SwigluOptions& options) {
  const auto gate_bounds = fused_bounds(dtype, std::nullopt, options.limit);
  const auto up_bounds = fused_bounds(dtype, lower_limit(options), options.limit);
  if (!gate_bounds || !up_bounds) return std::nullopt;
  return kernels::Swiglu{*gate_bounds, *up_bounds, !options.limit, options.alpha, options.up_bias};
}

void save_options(AutogradContext* ctx, const SwigluOptions& options) {
  ctx->saved_data["limit"] = options.limit;
  ctx->saved_data["alpha"] = options.alpha;
  ctx->saved_data["up_bias"] = options.up_bias;
  ctx->saved_data["interleaved"] = options.interleaved;
}

SwigluOptions saved_options(AutogradContext* ctx) {
  auto& saved = ctx->saved_data;
  return {saved["limit"].toOptional<double>(), saved["alpha"].toDouble(),
          saved["up_bias"].toDouble(), saved["interleaved"].toBool()};
}

Parts gradients_in_torch(const SwigluOptions& options, const at::Tensor& grad, const Parts& in) {
  const auto [limit, alpha, up_bias, interleaved] = options;
  const at::ScalarType math = at::toOpMathType(grad.scalar_type());
  at::Tensor g = in.gate.to(math), up = in.up.to(math);
  if (limit) g = g.clamp_max(*limit), up = up.clamp(-*limit, *limit);
  const at::Tensor s = g.mul(alpha).sigmoid(), swish = g.mul(s);
  const at::Tensor slope = s.add(swish.mul(s.neg().add(1)), alpha);
  const at::Tensor of_gate = up.add(up_bias).mul(slope).mul(grad);
  return {
      pass_in_torch(of_gate, in.gate, std::nullopt, limit).to(grad.scalar_type()),
      pass_in_torch(swish.mul(grad), in.up, lower_limit(options), limit).to(grad.scalar_type())};
}

struct ClampedSwigluBackward : Differentiable<ClampedSwigluBackward> {
  static variable_list gradients(AutogradContext* ctx, Step step, const variable_list& grads) {
    const at::Tensor& grad = grads[0];
    const SwigluOptions options = saved_options(ctx);
    const variable_list inputs = ctx->get_saved_variables();
    const at::Tensor &x = inputs[0], &up = inputs[1];
    variable_list result(1 + up.defined());
    const Reason reason = in_kernel(step, options, grad, x, up, result);
    if (!reason) return result;
    report_fallback(step, reason);
    if (up.defined()) {
      const Parts parts = gradients_in_torch(options, grad, {x, up});
      return {parts.gate, parts.up};
    }
    const Parts parts = gradients_in_torch(options, grad, split(x, options.interleaved));
    return {options.interleaved ? at::stack({parts.gate, parts.up}, -1).reshape(x.sizes())
                                : at::cat({parts.gate, parts.up}, -1)};
  }

  static Reason in_kernel(Step step, const SwigluOptions& options, const at::Tensor& grad,
                          const at::Tensor& x, const at::Tensor& up, variable_list& result) {
    if (const Reason reason = check_backward(grad, x)) return reason;
    if (const Reason reason = up.defined() ? check_backward(grad, up) : nullptr) return reason;
    const at::AutoDispatchBelowADInplaceOrView plain_views;
    const bool interleaved = options.interleaved;
    const kernels::Swiglu arguments = kernel_arguments(dtype_of(x), options).value();
    result[0] = allocate_like(x, x.scalar_type());
    const at::Tensor pairs = interleaved ? packed(x) : at::Tensor();
    const at::Tensor out_pairs = pairs.defined() ? packed(result[0]) : at::Tensor();
    if (out_pairs.defined()) {
      return launch(step, kernels::packed_swiglu_gradient, out_pairs, grad, pairs, arguments);
    }

    if (up.defined()) result[1] = allocate_like(x, x.scalar_type());
    const Parts in = up.defined() ? Parts{x, up} : split(x, interleaved);
    const Parts out = up.defined() ? Parts{result[0], result[1]} : split(result[0], interleaved);
    return launch(step, kernels::swiglu_gradient, out.gate, out.up, grad, in.gate, in.up,
                  arguments);
  }
};

// `x` is the gate if `up` is defined, and otherwise holds both.
Outcome clamped_swiglu(const at::Tensor& x, const at::Tensor& up, const SwigluOptions& options) {
  const DType dtype = dtype_of(x);
  if (!is_float(dtype) || (up.defined() && up.scalar_type() != x.scalar_type()))
    return kUnsupportedDType;
  if (up.defined() ? up.sizes() != x.sizes() || options.interleaved
                   : x.dim() == 0 || x.size(-1) % 2) {
    return "gate and up do not pair off";
  }
  const auto arguments = kernel_arguments(dtype, options);
  if (!arguments) return kBadBound;

  at::Tensor pairs;
  Parts in{x, up};
  if (!up.defined()) {
    const at::AutoDispatchBelowADInplaceOrView plain_views;
    if (options.interleaved) pairs = packed(x);
    if (!pairs.defined()) in = split(x, options.interleaved);
  }
  const at::Tensor out = allocate_like(pairs.defined() ? pairs : in.gate, x.scalar_type());
  const Reason reason =
      pairs.defined() ? launch(kClampedSwiglu, kernels::packed_swiglu, out, pairs, *arguments)
                      : launch(kClampedSwiglu, kernels::swiglu, out, in.gate, in.up, *arguments);
  if (reason) return reason;
  if (needs_grad(x) || needs_grad(up)) {
    const variable_list inputs = up.defined() ? variable_list{x, up} : variable_list{x};
    ClampedSwigluBackward::record(kClampedSwiglu, inputs, out, [&](AutogradContext* ctx) {
      save_inputs(ctx, {x, up});
      save_options(ctx, options);
    });
  }
  return out;
}

auto read_swiglu(const Op&, Arguments& args, handle input, handle up, handle limit, handle alpha,
                 handle up_bias, handle interleaved) {
  return [&x = args.tensor(input), &second = args.optional_tensor(up),
          options = SwigluOptions{args.optional_real(limit), args.number(alpha).toDouble(),
                                  args.number(up_bias).toDouble(), args.flag(interleaved)}] {
    return clamped_swiglu(x, second, options);
  };
}

const Method<kClampedSwiglu, read_swiglu> kClampedSwigluMethod;

}  // namespace
}  // namespace fastops
