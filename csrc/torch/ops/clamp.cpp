// clamp, clamp_min and clamp_max, to numbers or to tensors.
#include <ATen/TensorIterator.h>

#include "ops/clamp_to_numbers.h"
#include "python/method.h"
#include "runtime/launch.h"
#include "runtime/routing.h"
#include "runtime/torch_rules.h"

namespace fastops {
namespace {

const ClampOp kClamp("clamp", BoundRule::kAsClamp, allocate_elementwise);
const ClampOp kClampMin("clamp_min", BoundRule::kAsClamp, allocate_elementwise);
const ClampOp kClampMax("clamp_max", BoundRule::kAsClamp, allocate_elementwise);

bool is_clampable(const at::Tensor& x) { return is_float(dtype_of(x)) || is_integer(dtype_of(x)); }

// Whether type promotion leaves the result in x's dtype and only converts `bound`.
bool adopts_dtype(const at::Tensor& bound, const at::Tensor& x) {
  if (bound.scalar_type() == x.scalar_type()) return true;
  return bound.dim() == 0 && x.dim() > 0 && is_clampable(bound) &&
         (x.is_floating_point() || !bound.is_floating_point());
}

// With several inputs, each has a say in the output's strides.
at::Tensor allocate_broadcast(const at::Tensor& x, const at::Tensor& low, const at::Tensor& high) {
  const at::Tensor undefined;
  at::TensorIteratorConfig config;
  config.add_output(undefined).add_const_input(x).add_const_input(low);
  if (!high.is_same(low)) config.add_const_input(high);
  return config.build().output();
}

std::optional<at::DimVector> broadcast_sizes(std::initializer_list<const at::Tensor*> tensors) {
  at::DimVector sizes;
  for (const at::Tensor* tensor : tensors) {
    if (!at::are_expandable(sizes, tensor->sizes())) return std::nullopt;
    sizes = at::infer_size_dimvector(sizes, tensor->sizes());
  }
  return sizes;
}

// In place, `out` is undefined.
Outcome clamp(const ClampOp& op, const at::Tensor& x, const Bound& low, const Bound& high,
              bool inplace, const at::Tensor& out) {
  if (!low && !high) return kNoBound;
  if (out.defined()) {
    if (const Reason reason = check_out(out, x, x.sizes(), x.scalar_type())) return reason;
  }
  return clamp_to_numbers(op, x, low, high, inplace ? x : out);
}

Outcome clamp(const ClampOp& op, const at::Tensor& x, const at::Tensor& low, const at::Tensor& high,
              bool inplace, const at::Tensor& out) {
  if (!is_clampable(x)) return kUnsupportedDType;
  const at::Tensor& first = low.defined() ? low : high;
  const at::Tensor& second = high.defined() ? high : low;
  for (const at::Tensor* bound : {&first, &second}) {
    if (needs_grad(*bound)) return "a bound needs a gradient";
    if (bound->device() != x.device()) return kDifferentDevices;
    if (!adopts_dtype(*bound, x)) return "a bound promotes the dtype";
  }
  if (needs_grad(x) && !torch_rules::kTensorClampNeedsOneBit) {
    return "this torch splits the gradient at a tensor bound";
  }
  const auto sizes = broadcast_sizes({&x, &first, &second});
  if (!sizes) return kNoBroadcast;
  if (out.defined()) {
    if (const Reason reason = check_out(out, x, *sizes, x.scalar_type())) return reason;
  }

  const at::Tensor lows = first.to(x.scalar_type());
  const at::Tensor highs = second.is_same(first) ? lows : second.to(x.scalar_type());
  // One-sided clamps are maximum and minimum, which order zeros in every version.
  const bool two_sided = low.defined() && high.defined();
  const kernels::TensorBounds bounds{low.defined(), high.defined(),
                                     !two_sided || torch_rules::kClampOrdersZeros};
  const bool is_new = !inplace && !out.defined();
  const at::Tensor result = is_new ? allocate_broadcast(x, lows, highs) : inplace ? x : out;
  return run_saving_bits(op, x, result, is_new, [&](const at::Tensor& bits) {
    return x.is_floating_point()
               ? launch(op, kernels::clamp_float_between, result, bits, x, lows, highs, bounds)
               : launch(op, kernels::clamp_integer_between, result, x, lows, highs, bounds);
  });
}

auto read_clamp(const ClampOp& op, Arguments& args, handle input, handle min, handle max,
                handle inplace, handle out) {
  const bool to_tensors = Arguments::is_tensor(min) || Arguments::is_tensor(max);
  const auto tensor = [&](handle bound) -> const at::Tensor& {
    return args.optional_tensor(to_tensors ? bound : Py_None);
  };
  const auto number = [&](handle bound) {
    return to_tensors ? Bound() : args.optional_number(bound);
  };
  return [&op, to_tensors, in_place = args.flag(inplace), &x = args.tensor(input),
          &lows = tensor(min), &highs = tensor(max), low = number(min), high = number(max),
          &into = args.optional_tensor(out)] {
    return to_tensors ? clamp(op, x, lows, highs, in_place, into)
                      : clamp(op, x, low, high, in_place, into);
  };
}

const Method<kClamp, read_clamp> kClampMethod;
const Method<kClampMin, read_clamp> kClampMinMethod;
const Method<kClampMax, read_clamp> kClampMaxMethod;

at::Tensor tensor_or_none(const c10::IValue& value) {
  return value.isTensor() ? value.toTensor() : at::Tensor();
}

// (self, bounds..., out?), where clamp has two bounds and its one-sided variants have one.
template <const ClampOp& kOp, Writes kWrites>
Outcome route_clamp(Route::Values values) {
  const c10::IValue none;
  const c10::IValue& low = &kOp == &kClampMax ? none : values[1];
  const c10::IValue& high = &kOp == &kClampMin ? none : values[&kOp == &kClamp ? 2 : 1];
  const auto run = [&](const auto& lows, const auto& highs) {
    return clamp(kOp, values[0].toTensor(), lows, highs, kWrites == Writes::kSelf,
                 kWrites == Writes::kOut ? values.back().toTensor() : at::Tensor());
  };
  if (low.isTensor() || high.isTensor()) return run(tensor_or_none(low), tensor_or_none(high));
  for (const c10::IValue* bound : {&low, &high}) {
    if (!bound->isNone() && !bound->isInt() && !bound->isDouble()) return kBadBound;
  }
  return run(low.toOptional<at::Scalar>(), high.toOptional<at::Scalar>());
}

template <const ClampOp& kOp>
std::array<Route, 6> clamp_routes() {
  const auto route = [](const char* suffix, Route::Handler handler) {
    return Route(RouteKind::kClamp, kOp, c10::str(kOp.name, suffix), handler);
  };
  return {route("", route_clamp<kOp, Writes::kNew>),
          route(".Tensor", route_clamp<kOp, Writes::kNew>),
          route("_", route_clamp<kOp, Writes::kSelf>),
          route("_.Tensor", route_clamp<kOp, Writes::kSelf>),
          route(".out", route_clamp<kOp, Writes::kOut>),
          route(".Tensor_out", route_clamp<kOp, Writes::kOut>)};
}

const std::array kClampRoutes{clamp_routes<kClamp>(), clamp_routes<kClampMin>(),
                              clamp_routes<kClampMax>()};

}  // namespace
}  // namespace fastops
