// mean and sum.
#include <ATen/ops/div.h>

#include "kernels/kernels.h"
#include "ops/autograd.h"
#include "ops/eligibility.h"
#include "ops/ops.h"
#include "ops/reduce_call.h"
#include "ops/torch_rules.h"

namespace fastops {
namespace {

// Autocast sums 16-bit inputs to float32, unless the caller chose a dtype.
at::ScalarType default_dtype(Op op, const at::Tensor& x) {
  const bool autocast =
      op == Op::kSum && !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCUDA);
  return autocast && x.element_size() == 2 ? at::kFloat : x.scalar_type();
}

// The gradient takes the input's memory order, so that the next op finds its operands alike.
Outcome mean_gradient(Step step, const at::Tensor& grad, c10::IntArrayRef sizes,
                      c10::IntArrayRef strides, at::ScalarType dtype, int64_t terms) {
  if (const Reason reason = check_backward(grad)) return reason;
  const at::Tensor out = device::allocate(sizes, strides, dtype, grad.device());
  MapCall call(out, {&grad});
  if (call.declined()) return call.declined();
  call.run(step, [&](const map::Call& launch) {
    return kernels::mean_gradient(*dtype_of(dtype), *float_dtype_of(grad), terms, launch);
  });
  return out;
}

struct ReduceBackward : Differentiable<ReduceBackward> {
  static constexpr int kInputs = 1;

  static variable_list gradients(AutogradContext* ctx, Step step, const at::Tensor& incoming) {
    const at::DimVector sizes = ctx->saved_data["sizes"].toDimVector();
    const at::ScalarType dtype = ctx->saved_data["dtype"].toScalarType();
    const DimSet dims(ctx->saved_data["dims"].toInt());
    const int64_t terms = dims.terms(sizes);
    const at::Tensor grad = incoming.reshape(dims.reduced_sizes(sizes, /*keepdim=*/true));
    if (step.op == Op::kSum) return {grad.to(dtype).expand(sizes)};
    const auto as_view = [&] { return at::div(grad, terms).to(dtype).expand(sizes); };
    if (torch_rules::kMeanGradientIsView) return {as_view()};
    return {or_in_torch(step,
                        mean_gradient(step, grad, sizes, saved_order(ctx, sizes), dtype, terms),
                        [&] { return as_view().contiguous(); })};
  }
};

}  // namespace

Outcome reduce_dims(Op op, const at::Tensor& x, c10::IntArrayRef dim_list, bool keepdim,
                    std::optional<at::ScalarType> dtype, const at::Tensor& given) {
  const auto in_dtype = float_dtype_of(x);
  if (!in_dtype) return kUnsupportedDType;
  const at::ScalarType result_type =
      dtype.value_or(given.defined() ? given.scalar_type() : default_dtype(op, x));
  const auto out_dtype = dtype_of(result_type);
  if (out_dtype != in_dtype && out_dtype != reduce::accumulator_of(*in_dtype)) {
    return "dtype= needs a cast of the input";
  }
  const auto dims = DimSet::parse(dim_list, x.dim());
  if (!dims) return kBadDims;
  const at::DimVector sizes = dims->reduced_sizes(x.sizes(), keepdim);
  if (given.defined()) {
    if (const Reason reason = check_out(given, x, sizes, result_type)) return reason;
    if (!given.is_non_overlapping_and_dense() || given.is_alias_of(x)) {
      return "out has gaps or shares the input's storage";
    }
  }
  const at::Tensor out =
      given.defined() ? given : allocate_contiguous(sizes, result_type, x.device());
  ReduceCall call(out, x, *dims, op == Op::kSum ? ReduceCall::kSum : ReduceCall::kMean);
  if (call.declined()) return call.declined();

  const auto forward = [&](AutogradContext* ctx) {
    call.run(op, kernels::sum);
    if (given.defined()) mark_written(ctx, out);
    if (ctx) {
      ctx->saved_data["sizes"] = x.sizes();
      ctx->saved_data["dims"] = static_cast<int64_t>(dims->bits());
      ctx->saved_data["dtype"] = x.scalar_type();
      save_order(ctx, x);
    }
    return out;
  };
  return ReduceBackward::run(op, recording(needs_grad(x)), forward, x);
}

}  // namespace fastops
