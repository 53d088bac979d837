#include <ATen/OpMathType.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "ops/autograd.h"
#include "ops/bounds.h"
#include "ops/eligibility.h"
#include "ops/map_call.h"

namespace fastops {
namespace {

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
  return kernels::Swiglu{dtype,          *gate_bounds,  *up_bounds,
                         !options.limit, options.alpha, options.up_bias};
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
  static constexpr int kInputs = 2;

  static variable_list gradients(AutogradContext* ctx, Step step, const at::Tensor& grad) {
    const SwigluOptions options = saved_options(ctx);
    const variable_list inputs = ctx->get_saved_variables();
    const at::Tensor &x = inputs[0], &up = inputs[1];
    variable_list result(kInputs);
    const Reason reason = in_kernel(step, options, grad, x, up, result);
    if (!reason) return result;
    report_fallback(step, reason);
    if (up.defined()) {
      const Parts parts = gradients_in_torch(options, grad, {x, up});
      return {parts.gate, parts.up};
    }
    const Parts parts = gradients_in_torch(options, grad, split(x, options.interleaved));
    return {options.interleaved ? at::stack({parts.gate, parts.up}, -1).reshape(x.sizes())
                                : at::cat({parts.gate, parts.up}, -1),
            {}};
  }

  static Reason in_kernel(Step step, const SwigluOptions& options, const at::Tensor& grad,
                          const at::Tensor& x, const at::Tensor& up, variable_list& result) {
    if (const Reason reason = check_backward(grad, x)) return reason;
    if (const Reason reason = up.defined() ? check_backward(grad, up) : nullptr) return reason;
    const at::AutoDispatchBelowADInplaceOrView plain_views;
    const bool interleaved = options.interleaved;
    kernels::Swiglu arguments = kernel_arguments(float_dtype_of(x).value(), options).value();
    const auto kernel = [&](const map::Call& call) {
      return kernels::clamped_swiglu_gradient(arguments, call);
    };
    result[0] = allocate_like(x, x.scalar_type());
    const at::Tensor pairs = interleaved ? packed(x) : at::Tensor();
    const at::Tensor out_pairs = pairs.defined() ? packed(result[0]) : at::Tensor();
    arguments.is_packed = out_pairs.defined();
    if (arguments.is_packed) return map_into(step, out_pairs, {&grad, &pairs}, kernel).declined;

    if (up.defined()) result[1] = allocate_like(x, x.scalar_type());
    const Parts in = up.defined() ? Parts{x, up} : split(x, interleaved);
    const Parts out = up.defined() ? Parts{result[0], result[1]} : split(result[0], interleaved);
    MapCall call(out.gate, {&grad, &in.gate, &in.up});
    if (call.declined()) return call.declined();
    call.add_twin(out.up);
    call.run(step, kernel);
    return nullptr;
  }
};

}  // namespace

Outcome clamped_swiglu(const at::Tensor& x, const at::Tensor& up, const SwigluOptions& options) {
  const auto dtype = float_dtype_of(x);
  if (!dtype || (up.defined() && up.scalar_type() != x.scalar_type())) return kUnsupportedDType;
  if (up.defined() ? up.sizes() != x.sizes() || options.interleaved
                   : x.dim() == 0 || x.size(-1) % 2) {
    return "gate and up do not pair off";
  }
  auto arguments = kernel_arguments(*dtype, options);
  if (!arguments) return kBadBound;

  at::Tensor pairs;
  Parts in{x, up};
  if (!up.defined()) {
    const at::AutoDispatchBelowADInplaceOrView plain_views;
    if (options.interleaved) pairs = packed(x);
    if (!pairs.defined()) in = split(x, options.interleaved);
  }
  arguments->is_packed = pairs.defined();
  const at::Tensor out = allocate_like(pairs.defined() ? pairs : in.gate, x.scalar_type());
  MapCall call = pairs.defined() ? MapCall(out, {&pairs}) : MapCall(out, {&in.gate, &in.up});
  if (call.declined()) return call.declined();

  const auto forward = [&](AutogradContext* ctx) {
    call.run(Op::kClampedSwiglu,
             [&](const map::Call& launch) { return kernels::clamped_swiglu(*arguments, launch); });
    if (ctx) {
      save_inputs(ctx, {x, up});
      save_options(ctx, options);
    }
    return out;
  };
  return ClampedSwigluBackward::run(Op::kClampedSwiglu, recording(needs_grad(x) || needs_grad(up)),
                                    forward, x, if_defined(up));
}

}  // namespace fastops
