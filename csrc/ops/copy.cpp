// copy_, and the ops that copy into a new tensor: copy, clone and contiguous.
#include <ATen/ops/zeros_like.h>

#include "kernels/kernels.h"
#include "ops/autograd.h"
#include "ops/eligibility.h"
#include "ops/map_call.h"
#include "ops/ops.h"
#include "ops/torch_rules.h"

namespace fastops {
namespace {

Reason check_dtypes(at::ScalarType to_type, at::ScalarType from_type) {
  if (to_type == from_type) return nullptr;
  const auto to = dtype_of(to_type), from = dtype_of(from_type);
  if (!to || !from || !kernels::can_cast(*to, *from)) return "there is no kernel for this cast";
  return nullptr;
}

void run_copy(Step step, MapCall& call, at::ScalarType to, at::ScalarType from) {
  if (to == from) {
    // A byte that is viewed as a bool may be neither 0 nor 1. Only PyTorch's memcpy keeps it so.
    const bool makes_bools = to == at::kBool && !call.is_memcpy();
    call.widen_elements();
    call.run(step, makes_bools ? kernels::copy_bools : kernels::copy);
  } else {
    call.run(step, [&](const map::Call& launch) {
      return kernels::cast(*dtype_of(to), *dtype_of(from),
                           {torch_rules::kE4M3Saturates, torch_rules::kDoubleNarrowsThroughFloat},
                           launch);
    });
  }
}

// Autograd itself sums the result over any broadcast dimensions.
at::Tensor source_gradient(AutogradContext* ctx, Step step, const at::Tensor& grad) {
  const at::ScalarType dtype = ctx->saved_data["dtype"].toScalarType();
  if (dtype == grad.scalar_type()) return grad;
  const Reason reason = check_op_in_backward(grad);
  return or_in_torch(step, reason ? reason : copy(step, grad, dtype, at::MemoryFormat::Preserve),
                     [&] { return grad.to(dtype); });
}

struct CopyBackward : Differentiable<CopyBackward> {
  static constexpr int kInputs = 1;

  static variable_list gradients(AutogradContext* ctx, Step step, const at::Tensor& grad) {
    return {source_gradient(ctx, step, grad)};
  }
};

struct CopyIntoBackward : Differentiable<CopyIntoBackward> {
  static constexpr int kInputs = 2;

  static variable_list gradients(AutogradContext* ctx, Step step, const at::Tensor& grad) {
    return {ctx->needs_input_grad(0) ? at::zeros_like(grad) : at::Tensor(),
            ctx->needs_input_grad(1) ? source_gradient(ctx, step, grad) : at::Tensor()};
  }
};

bool is_differentiable(at::ScalarType dtype) {
  return at::isFloatingType(dtype) || at::isComplexType(dtype);
}

}  // namespace

Outcome copy_into(const at::Tensor& destination, const at::Tensor& source) {
  const at::ScalarType to = destination.scalar_type(), from = source.scalar_type();
  if (const Reason reason = check_dtypes(to, from)) return reason;
  const bool records_grad =
      is_differentiable(to) && (needs_grad(destination) || needs_grad(source));
  if (const Reason reason = check_writable(destination, records_grad)) return reason;
  MapCall call(destination, {&source});
  if (call.declined()) return call.declined();
  const auto forward = [&](AutogradContext* ctx) {
    run_copy(Op::kCopyInto, call, to, from);
    if (ctx) ctx->saved_data["dtype"] = from;
    mark_written(ctx, destination);
    return destination;
  };
  return CopyIntoBackward::run(Op::kCopyInto, recording(records_grad, /*inplace=*/true), forward,
                               destination, source);
}

Outcome copy(Step step, const at::Tensor& x, at::ScalarType dtype, at::MemoryFormat format) {
  if (const Reason reason = check_dtypes(dtype, x.scalar_type())) return reason;
  const at::Tensor out = allocate_like(x, dtype, format);
  if (!out.defined()) return kWrongRank;
  MapCall call(out, {&x});
  if (call.declined()) return call.declined();
  const auto forward = [&](AutogradContext* ctx) {
    run_copy(step, call, dtype, x.scalar_type());
    if (ctx) ctx->saved_data["dtype"] = x.scalar_type();
    return out;
  };
  return CopyBackward::run(step.op, recording(is_differentiable(dtype) && needs_grad(x)), forward,
                           x);
}

Outcome contiguous(const at::Tensor& x, at::MemoryFormat format) {
  if (x.is_contiguous(format)) {
    report_no_work(Op::kContiguous);
    return x;
  }
  if (format == at::MemoryFormat::Preserve) return "preserve_format is not a contiguous format";
  return copy(Op::kContiguous, x, x.scalar_type(), format);
}

}  // namespace fastops
