// An affine map, a clamp and a cast in one pass.
#include "ops/bounds.h"
#include "ops/broadcast_param.h"
#include "ops/scale_clamp_backward.h"
#include "python/method.h"
#include "runtime/launch.h"

namespace fastops {
namespace {

const SavedBitsOp kScaleClamp("scale_clamp", {});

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

Outcome scale_clamp(const at::Tensor& x, const Coefficient& scale, const Coefficient& bias,
                    const ScaleClampOptions& options, const at::Tensor& given) {
  const at::ScalarType out_type = result_type(x, options, given);
  const DType to = dtype_of(out_type), from = dtype_of(x);
  if (to == DType::kOpaque || to == DType::kBool || from == DType::kOpaque)
    return kUnsupportedDType;
  const at::ScalarType math = math_dtype(to, from) == DType::kFloat64 ? at::kDouble : at::kFloat;
  auto bounds = fused_bounds(dtype_of(math), options.low, options.high);
  if (!bounds) return kBadBound;
  if (options.rounds) stop_gradient(*bounds);

  const bool wants_grad = needs_grad(x) || needs_grad(scale.tensor) || needs_grad(bias.tensor);
  const bool records_grad = wants_grad && !is_integer(to);
  if (records_grad && width_of(from) == 1 && (width_of(to) == 1 || needs_grad(x))) {
    return kUnsupportedDType;
  }
  if (given.defined()) {
    if (wants_grad) return kOutWithGradient;
    if (const Reason reason = check_out(given, x, x.sizes(), out_type)) return reason;
  }
  const at::Tensor out = given.defined() ? given : allocate_like(x, out_type, options.format);
  if (!out.defined()) return kWrongRank;

  const auto scales = as_broadcast_param(scale.tensor, math),
             biases = as_broadcast_param(bias.tensor, math);
  if (!scales || !biases) return kUnsupportedDType;
  const kernels::ScaleClamp arguments{
      .scale = scale.number ? scale.number->toDouble() : 1,
      // Adding a negative zero changes nothing, not even a zero's sign.
      .bias = bias.number ? bias.number->toDouble() : -0.0,
      .bounds = *bounds,
      .clamps = !saturates_within(to, options.low, options.high),
      .rounds = options.rounds,
      .passes_everywhere = !options.low && !options.high && !options.rounds};
  const at::Tensor bits = records_grad ? allocate_saved_bits(out) : at::Tensor();
  if (const Reason reason =
          launch(kScaleClamp, kernels::scale_clamp, out, bits, x, *scales, *biases, arguments)) {
    return reason;
  }
  if (given.defined()) mark_written(out);
  if (records_grad) {
    record_scale_clamp(kScaleClamp, out, bits, x, *scales, *biases, arguments.scale, math);
  }
  return out;
}

Coefficient read_coefficient(Arguments& args, handle value) {
  if (Arguments::is_tensor(value)) return {args.tensor(value), {}};
  return {{}, args.optional_number(value)};
}

auto read_scale_clamp(const Op&, Arguments& args, handle input, handle scale, handle bias,
                      handle min, handle max, handle round, handle dtype, handle memory_format,
                      handle out) {
  return
      [&x = args.tensor(input), scales = read_coefficient(args, scale),
       biases = read_coefficient(args, bias),
       options =
           ScaleClampOptions{args.optional_number(min), args.optional_number(max), args.flag(round),
                             args.optional_dtype(dtype), args.memory_format(memory_format)},
       &into = args.optional_tensor(out)] { return scale_clamp(x, scales, biases, options, into); };
}

const Method<kScaleClamp, read_scale_clamp> kScaleClampMethod;

}  // namespace
}  // namespace fastops
