// mean and sum.
#include <ATen/ops/div.h>

#include <bitset>

#include "kernels/kernels.h"
#include "ops/autograd.h"
#include "ops/eligibility.h"
#include "ops/map_call.h"
#include "ops/ops.h"
#include "ops/torch_rules.h"

namespace fastops {
namespace {

constexpr int kMaxDims = 64;
using DimSet = std::bitset<kMaxDims>;

std::optional<DimSet> dim_set(c10::IntArrayRef dims, int64_t rank) {
  if (rank > kMaxDims) return std::nullopt;
  if (dims.empty()) return DimSet().set();
  const int64_t range = std::max<int64_t>(rank, 1);
  DimSet set;
  for (const int64_t dim : dims) {
    if (dim < -range || dim >= range || set[(dim + range) % range]) return std::nullopt;
    set.set((dim + range) % range);
  }
  return set;
}

struct Shape {
  at::DimVector sizes;
  int64_t terms = 1;
};

Shape reduced_shape(c10::IntArrayRef sizes, DimSet dims, bool keepdim) {
  Shape shape;
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (dims[d]) shape.terms *= sizes[d];
    if (!dims[d] || keepdim) shape.sizes.push_back(dims[d] ? 1 : sizes[d]);
  }
  return shape;
}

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
    const Shape kept = reduced_shape(sizes, ctx->saved_data["dims"].toInt(), /*keepdim=*/true);
    const at::Tensor grad = incoming.reshape(kept.sizes);
    if (step.op == Op::kSum) return {grad.to(dtype).expand(sizes)};
    const auto as_view = [&] { return at::div(grad, kept.terms).to(dtype).expand(sizes); };
    if (torch_rules::kMeanGradientIsView) return {as_view()};
    return {or_in_torch(
        step, mean_gradient(step, grad, sizes, saved_order(ctx, sizes), dtype, kept.terms),
        [&] { return as_view().contiguous(); })};
  }
};

Reason describe_problem(reduce::Problem& problem, const at::Tensor& x, const at::Tensor& out,
                        DimSet dims, bool keepdim) {
  problem.layout.clear();
  problem.out = out.mutable_data_ptr();
  problem.in = x.const_data_ptr();
  if (x.numel() == 0) {
    problem.layout.append({out.numel(), {0, 1}});
    problem.layout.append({0, {}});
  }
  int64_t out_dim = out.dim();
  for (int64_t d = x.dim() - 1; d >= 0 && x.numel() > 0; --d) {
    if (!dims[d] || keepdim) --out_dim;
    const int64_t out_stride = dims[d] ? 0 : out.strides()[out_dim];
    if (!problem.layout.append({x.sizes()[d], {x.strides()[d], out_stride}})) {
      return kTooManyDimensions;
    }
  }
  problem.layout.simplify();
  if (!reduce::can_plan(problem)) return kTooLong;
  const auto is_aligned = [](const at::Tensor& t) {
    return reinterpret_cast<uintptr_t>(t.const_data_ptr()) % t.element_size() == 0;
  };
  return is_aligned(x) && is_aligned(out) ? nullptr : kMisaligned;
}

// A tensor of the result's shape, whose dimensions are in the order of the input's.
at::Tensor allocate_in_input_order(const at::Tensor& x, const at::Tensor& out, DimSet dims,
                                   bool keepdim) {
  at::DimVector strides;
  for (int64_t d = 0; d < x.dim(); ++d) {
    if (!dims[d] || keepdim) strides.push_back(x.strides()[d]);
  }
  return device::allocate(out.sizes(), at::infer_dense_strides(out.sizes(), strides),
                          out.scalar_type(), out.device());
}

void launch(Op op, const reduce::Problem& problem, c10::Device where) {
  const reduce::Plan plan = reduce::make_plan(problem, sm_count(where));
  const device::Guard guard(where);
  at::Tensor partials;
  if (plan.second) {
    partials = allocate_flat(plan.partials,
                             problem.in_dtype == DType::kFloat64 ? at::kDouble : at::kFloat, where);
  }
  device::check(kernels::sum({problem,
                              plan,
                              plan.second ? partials.mutable_data_ptr() : nullptr,
                              {device::current_stream(where), block_limit}}));
  report_kernel(op, reduce::kernel_name(plan), [&] {
    return reduce::describe(plan) + " " + describe(plan.first.grid, block_limit);
  });
}

// PyTorch multiplies by outputs / elements, divided in the accumulation type.
double mean_scale(DType dtype, int64_t outputs, int64_t elements) {
  if (dtype == DType::kFloat64) return static_cast<double>(outputs) / elements;
  return static_cast<float>(outputs) / elements;
}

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
  const auto dims = dim_set(dim_list, x.dim());
  if (!dims) return "dim is out of range or repeated";
  const Shape shape = reduced_shape(x.sizes(), *dims, keepdim);
  if (given.defined()) {
    if (const Reason reason = check_out(given, x, shape.sizes, result_type)) return reason;
    if (!given.is_non_overlapping_and_dense() || given.is_alias_of(x)) {
      return "out has gaps or shares the input's storage";
    }
  }
  const at::Tensor out =
      given.defined() ? given
                      : at::Tensor(device::allocate(shape.sizes, at::MemoryFormat::Contiguous,
                                                    result_type, x.device()));

  reduce::Problem problem;
  problem.in_dtype = *in_dtype;
  problem.out_dtype = *out_dtype;
  problem.scale = op == Op::kSum ? 1 : mean_scale(*in_dtype, out.numel(), x.numel());
  at::Tensor reordered;
  std::optional<MapCall> transpose;
  if (out.numel() > 0) {
    if (const Reason reason = describe_problem(problem, x, out, *dims, keepdim)) return reason;
    if (reduce::prefers_input_order(problem, sm_count(x.device()))) {
      reordered = allocate_in_input_order(x, out, *dims, keepdim);
      if (const Reason reason = describe_problem(problem, x, reordered, *dims, keepdim))
        return reason;
      if (transpose.emplace(MapCall(out, {&reordered})).declined()) return transpose->declined();
    }
  }
  const auto forward = [&](AutogradContext* ctx) {
    out.numel() > 0 ? launch(op, problem, x.device()) : report_no_work(op);
    if (transpose) transpose->run(std::nullopt, kernels::copy);
    if (given.defined()) mark_written(ctx, out);
    if (ctx) {
      ctx->saved_data["sizes"] = x.sizes();
      ctx->saved_data["dims"] = static_cast<int64_t>(dims->to_ullong());
      ctx->saved_data["dtype"] = x.scalar_type();
      save_order(ctx, x);
    }
    return out;
  };
  return ReduceBackward::run(op, recording(needs_grad(x)), forward, x);
}

}  // namespace fastops
