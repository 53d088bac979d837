// mean and sum.
#include "ops/reduce.h"

#include <ATen/ops/div.h>

#include "autograd/saved_reduction.h"
#include "python/method.h"
#include "runtime/launch.h"
#include "runtime/routing.h"
#include "runtime/torch_rules.h"

namespace fastops {

const SumOrMeanOp kSumOp("sum", SumOrMeanOp::kSum);

namespace {

const SumOrMeanOp kMeanOp("mean", SumOrMeanOp::kMean);

// Autocast sums 16-bit inputs to float32, unless the caller chose a dtype.
at::ScalarType default_dtype(const SumOrMeanOp& op, const at::Tensor& x) {
  const bool autocast = op.result == SumOrMeanOp::kSum &&
                        !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCUDA);
  return autocast && x.element_size() == 2 ? at::kFloat : x.scalar_type();
}

Outcome mean_gradient(Step step, const at::Tensor& grad, const SavedReduction& input) {
  if (const Reason reason = check_backward(grad)) return reason;
  return launch_into(step, kernels::mean_gradient, input.allocate_gradient(grad.device()), grad,
                     input.terms());
}

struct ReduceBackward : Differentiable<ReduceBackward> {
  static variable_list gradients(AutogradContext* ctx, Step step, const variable_list& grads) {
    const SavedReduction input(ctx);
    const at::Tensor grad = input.with_dims_kept(grads[0]);
    if (static_cast<const SumOrMeanOp&>(step.op).result == SumOrMeanOp::kSum) {
      return {grad.to(input.dtype).expand(input.sizes)};
    }
    const auto as_view = [&] {
      return at::div(grad, input.terms()).to(input.dtype).expand(input.sizes);
    };
    if (torch_rules::kMeanGradientIsView) return {as_view()};
    return {or_in_torch(step, mean_gradient(step, grad, input),
                        [&] { return as_view().contiguous(); })};
  }
};

auto read_reduction(const SumOrMeanOp& op, Arguments& args, handle input, handle dim,
                    handle keepdim, handle dtype, handle out) {
  return [&op, &x = args.tensor(input), dims = args.dims(dim), keep = args.flag(keepdim),
          type = args.optional_dtype(dtype),
          &into = args.optional_tensor(out)] { return reduce_dims(op, x, dims, keep, type, into); };
}

const Method<kMeanOp, read_reduction> kMeanMethod;
const Method<kSumOp, read_reduction> kSumMethod;

// (self, dim, keepdim, dtype, out?). Autocast has had its say by now.
template <const SumOrMeanOp& kOp, Writes kWrites>
Outcome route_reduction(Route::Values values) {
  const at::Tensor& x = values[0].toTensor();
  const at::Tensor out = kWrites == Writes::kOut ? values.back().toTensor() : at::Tensor();
  const at::ScalarType dtype =
      values[3].toOptional<at::ScalarType>().value_or((out.defined() ? out : x).scalar_type());
  return reduce_dims(kOp, x, values[1].isNone() ? at::DimVector() : values[1].toDimVector(),
                     values[2].toBool(), dtype, out);
}

// The overloads without `dim` call these.
const Route kReductionRoutes[] = {
    {RouteKind::kReduce, kMeanOp, "mean.dim", route_reduction<kMeanOp, Writes::kNew>},
    {RouteKind::kReduce, kMeanOp, "mean.out", route_reduction<kMeanOp, Writes::kOut>},
    {RouteKind::kReduce, kSumOp, "sum.dim_IntList", route_reduction<kSumOp, Writes::kNew>},
    {RouteKind::kReduce, kSumOp, "sum.IntList_out", route_reduction<kSumOp, Writes::kOut>},
};

}  // namespace

Outcome reduce_dims(const SumOrMeanOp& op, const at::Tensor& x, c10::IntArrayRef dim_list,
                    bool keepdim, std::optional<at::ScalarType> dtype, const at::Tensor& given) {
  const DType in_dtype = dtype_of(x);
  if (!is_float(in_dtype)) return kUnsupportedDType;
  const at::ScalarType result_type =
      dtype.value_or(given.defined() ? given.scalar_type() : default_dtype(op, x));
  const DType out_dtype = dtype_of(result_type);
  if (out_dtype != in_dtype && out_dtype != math_dtype(in_dtype)) {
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
  const auto kernel = op.result == SumOrMeanOp::kSum ? kernels::sum : kernels::mean;
  if (const Reason reason = launch(op, kernel, out, x, dims->bits())) return reason;
  if (given.defined()) mark_written(out);
  if (needs_grad(x)) {
    ReduceBackward::record(op, x, out,
                           [&](AutogradContext* ctx) { SavedReduction::save(ctx, x, *dims); });
  }
  return out;
}

}  // namespace fastops
