// clamp and the activations that are clamps: hardtanh, relu6 and relu.
#include <ATen/TensorIterator.h>

#include "ops/allocate.h"
#include "ops/bounds.h"
#include "ops/eligibility.h"
#include "ops/masked.h"
#include "ops/ops.h"
#include "ops/torch_rules.h"

namespace fastops {
namespace {

std::optional<DType> clampable_dtype(const at::Tensor& x) {
  const auto dtype = dtype_of(x.scalar_type());
  return dtype && (is_float(*dtype) || is_integer(*dtype)) ? dtype : std::nullopt;
}

// Writes to `given`, or to a new tensor if that is undefined.
Outcome clamp_to_numbers(Op op, const at::Tensor& x, const Bound& low, const Bound& high,
                         const at::Tensor& given) {
  const auto dtype = clampable_dtype(x);
  if (!dtype) return kUnsupportedDType;
  const auto run = [&](MapCall::Kernel kernel) {
    if (given.defined()) return run_masked(op, given, false, {&x}, kernel);
    const bool is_hardtanh = op == Op::kHardtanh || op == Op::kRelu6;
    return run_masked(op, is_hardtanh ? allocate_like(x, x.scalar_type()) : allocate_elementwise(x),
                      true, {&x}, kernel);
  };
  if (is_float(*dtype)) {
    const auto bounds = float_bounds(op, *dtype, low, high);
    if (!bounds) return kBadBound;
    return run([&](const map::Call& call) { return kernels::clamp_float(*dtype, *bounds, call); });
  }
  const auto bounds = integer_bounds(op, *dtype, low, high);
  if (!bounds) return "a bound does not fit the integer dtype";
  return run([&](const map::Call& call) {
    return kernels::clamp_integer(*dtype, bounds->first, bounds->second, call);
  });
}

// Whether type promotion leaves the result in x's dtype and only converts `bound`.
bool adopts_dtype(const at::Tensor& bound, const at::Tensor& x) {
  if (bound.scalar_type() == x.scalar_type()) return true;
  return bound.dim() == 0 && x.dim() > 0 && clampable_dtype(bound) &&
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

}  // namespace

Outcome hardtanh(const at::Tensor& x, const at::Scalar& low, const at::Scalar& high, bool inplace) {
  const bool exact = !low.isFloatingPoint() && !high.isFloatingPoint();
  if (exact ? low.toLong() > high.toLong() : low.toDouble() > high.toDouble()) {
    return "min_val is greater than max_val";
  }
  return clamp_to_numbers(Op::kHardtanh, x, low, high, inplace ? x : at::Tensor());
}

Outcome relu6(const at::Tensor& x, bool inplace) {
  return clamp_to_numbers(Op::kRelu6, x, 0, 6, inplace ? x : at::Tensor());
}

Outcome relu(const at::Tensor& x, bool inplace) {
  return clamp_to_numbers(Op::kRelu, x, 0, std::nullopt, inplace ? x : at::Tensor());
}

Outcome clamp(Op op, const at::Tensor& x, const Bound& low, const Bound& high, bool inplace,
              const at::Tensor& out) {
  if (!low && !high) return kNoBound;
  if (out.defined()) {
    if (const Reason reason = check_out(out, x, x.sizes(), x.scalar_type())) return reason;
  }
  return clamp_to_numbers(op, x, low, high, inplace ? x : out);
}

Outcome clamp(Op op, const at::Tensor& x, const at::Tensor& low, const at::Tensor& high,
              bool inplace, const at::Tensor& out) {
  const auto dtype = clampable_dtype(x);
  if (!dtype) return kUnsupportedDType;
  const at::Tensor& first = low.defined() ? low : high;
  const at::Tensor& second = high.defined() ? high : low;
  for (const at::Tensor* bound : {&first, &second}) {
    if (needs_grad(*bound)) return "a bound needs a gradient";
    if (bound->device() != x.device()) return kDifferentDevices;
    if (!adopts_dtype(*bound, x)) return "a bound promotes the dtype";
  }
  if (needs_grad(x) && !torch_rules::kTensorClampIsMasked) {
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
  return run_masked(op,
                    is_new    ? allocate_broadcast(x, lows, highs)
                    : inplace ? x
                              : out,
                    is_new, {&x, &lows, &highs}, [&](const map::Call& call) {
                      return is_float(*dtype)
                                 ? kernels::clamp_float_between(*dtype, bounds, call)
                                 : kernels::clamp_integer_between(*dtype, bounds, call);
                    });
}

}  // namespace fastops
