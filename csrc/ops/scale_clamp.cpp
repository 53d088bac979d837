#include "ops/bounds.h"
#include "ops/eligibility.h"
#include "ops/map_call.h"
#include "ops/scale_clamp_backward.h"

namespace fastops {
namespace {

// Whether converting to `dtype` limits the values at least as much as these bounds do.
bool saturates_within(DType dtype, const Bound& low, const Bound& high) {
  const auto covers = [&](double least, double most) {
    return (!low || low->toDouble() <= least) && (!high || high->toDouble() >= most);
  };
  switch (dtype) {
    case DType::kUInt8: return covers(0, 255);
    case DType::kInt8: return covers(-128, 127);
    case DType::kFloat8E4M3: return covers(-448, 448);
    case DType::kFloat8E5M2: return covers(-57344, 57344);
    default: return !low && !high;
  }
}

at::ScalarType result_type(const at::Tensor& x, const ScaleClampOptions& options,
                           const at::Tensor& out) {
  if (options.dtype) return *options.dtype;
  return out.defined() ? out.scalar_type() : x.is_floating_point() ? x.scalar_type() : at::kFloat;
}

}  // namespace

Outcome scale_clamp(const at::Tensor& x, const Coefficient& scale, const Coefficient& bias,
                    const ScaleClampOptions& options, const at::Tensor& given) {
  const at::ScalarType out_type = result_type(x, options, given);
  const auto to = dtype_of(out_type), from = dtype_of(x.scalar_type());
  if (!to || !from || to == DType::kBool) return kUnsupportedDType;
  const at::ScalarType math = width_of(*to) == 8 || width_of(*from) == 8 ? at::kDouble : at::kFloat;
  auto bounds = fused_bounds(*dtype_of(math), options.low, options.high);
  if (!bounds) return kBadBound;
  if (options.rounds) stop_gradient(*bounds);

  const bool wants_grad = needs_grad(x) || needs_grad(scale.tensor) || needs_grad(bias.tensor);
  const bool records_grad = wants_grad && !is_integer(*to);
  if (records_grad && width_of(*from) == 1 && (width_of(*to) == 1 || needs_grad(x))) {
    return kUnsupportedDType;
  }
  if (given.defined()) {
    if (wants_grad) return kOutWithGradient;
    if (const Reason reason = check_out(given, x, x.sizes(), out_type)) return reason;
  }
  const at::Tensor out = given.defined() ? given : allocate_like(x, out_type, options.format);
  if (!out.defined()) return kWrongRank;

  // Adding a negative zero changes nothing, not even a zero's sign.
  const auto scales = TableOperand::make(scale, 1, math),
             biases = TableOperand::make(bias, -0.0, math);
  if (!scales || !biases) return kUnsupportedDType;
  MapCall call(out, {&x}, {&scales->tensor, &biases->tensor});
  if (call.declined()) return call.declined();

  const kernels::ScaleClamp arguments{*to,
                                      *from,
                                      scales->table,
                                      biases->table,
                                      *bounds,
                                      !saturates_within(*to, options.low, options.high),
                                      options.rounds,
                                      !options.low && !options.high && !options.rounds};
  const ScaleClampBackward::Inputs inputs{x, scales->tensor, biases->tensor};
  const auto saved = records_grad ? ScaleClampBackward::plan(inputs, scales->table.constant, math)
                                  : ScaleClampBackward::Saved{};
  const auto forward = [&](AutogradContext* ctx) {
    if (ctx) ScaleClampBackward::save(ctx, saved, inputs, call.write_mask(), out);
    call.run(Op::kScaleClamp,
             [&](const map::Call& launch) { return kernels::scale_clamp(arguments, launch); });
    if (given.defined()) mark_written(ctx, out);
    return out;
  };
  return ScaleClampBackward::run(Op::kScaleClamp, recording(records_grad), forward, x,
                                 if_defined(inputs.scale), if_defined(inputs.bias));
}

}  // namespace fastops
