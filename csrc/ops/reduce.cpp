// mean and sum.
#include <ATen/ops/div.h>

#include "kernels/kernels.h"

#include "ops/eligibility.h"
#include "ops/ops.h"
#include "ops/saved_reduction.h"
#include "ops/torch_rules.h"

namespace fastops {
namespace {

// Autocast sums 16-bit inputs to float32, unless the caller chose a dtype.
at::ScalarType default_dtype(Op op, const at::Tensor& x) {
  const bool autocast =
      op == Op::kSum && !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCUDA);
  return autocast && x.element_size() == 2 ? at::kFloat : x.scalar_type();
}

Outcome mean_gradient(Step step, const at::Tensor& grad, const SavedReduction& input) {
  if (const Reason reason = check_backward(grad)) return reason;
  return map_into(step, input.allocate_gradient(grad.device()), {&grad},
                  [&](const map::Call& call) {
                    return kernels::mean_gradient(*dtype_of(input.dtype), *float_dtype_of(grad),
                                                  input.terms(), call);
                  });
}

struct ReduceBackward : Differentiable<ReduceBackward> {
  static constexpr int kInputs = 1;

  static variable_list gradients(AutogradContext* ctx, Step step, const at::Tensor& incoming) {
    const SavedReduction input(ctx);
    const at::Tensor grad = input.with_dims_kept(incoming);
    if (step.op == Op::kSum) return {grad.to(input.dtype).expand(input.sizes)};
    const auto as_view = [&] {
      return at::div(grad, input.terms()).to(input.dtype).expand(input.sizes);
    };
    if (torch_rules::kMeanGradientIsView) return {as_view()};
    return {or_in_torch(step, mean_gradient(step, grad, input),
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
    if (ctx) SavedReduction::save(ctx, x, *dims);
    return out;
  };
  return ReduceBackward::run(op, recording(needs_grad(x)), forward, x);
}

}  // namespace fastops
