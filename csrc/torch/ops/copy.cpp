// copy_, and the ops that copy into a new tensor: copy, clone and contiguous.
#include "ops/copy.h"

#include <ATen/ops/zeros_like.h>

#include "autograd/function.h"
#include "python/method.h"
#include "runtime/launch.h"
#include "runtime/routing.h"
#include "runtime/torch_rules.h"

namespace fastops {
namespace {

const Op kCopyInto("copy_"), kCopy("copy"), kClone("clone"), kContiguous("contiguous");

Reason check_dtypes(at::ScalarType to, at::ScalarType from) {
  const bool has_kernel = to == from || kernels::can_cast(dtype_of(to), dtype_of(from));
  return has_kernel ? nullptr : "there is no kernel for this cast";
}

Reason launch_copy(Step step, const at::Tensor& to, const at::Tensor& from) {
  if (to.scalar_type() == from.scalar_type()) return launch(step, kernels::copy, to, from);
  return launch(step, kernels::cast, to, from, torch_rules::kCasts);
}

Outcome copy_to_new(Step step, const at::Tensor& x, at::ScalarType dtype, at::MemoryFormat format);

// Autograd itself sums the result over any broadcast dimensions.
at::Tensor source_gradient(AutogradContext* ctx, Step step, const at::Tensor& grad) {
  const at::ScalarType dtype = ctx->saved_data["dtype"].toScalarType();
  if (dtype == grad.scalar_type()) return grad;
  const Reason reason = check_op_in_backward(grad);
  return or_in_torch(step,
                     reason ? reason : copy_to_new(step, grad, dtype, at::MemoryFormat::Preserve),
                     [&] { return grad.to(dtype); });
}

struct CopyBackward : Differentiable<CopyBackward> {
  static variable_list gradients(AutogradContext* ctx, Step step, const variable_list& grads) {
    return {source_gradient(ctx, step, grads[0])};
  }
};

struct CopyIntoBackward : Differentiable<CopyIntoBackward> {
  static variable_list gradients(AutogradContext* ctx, Step step, const variable_list& grads) {
    const bool gives_zeros = ctx->needs_input_grad(0) && !ctx->saved_data.count("spares_zeros");
    return {gives_zeros ? at::zeros_like(grads[0]) : at::Tensor(),
            ctx->needs_input_grad(1) ? source_gradient(ctx, step, grads[0]) : at::Tensor()};
  }
};

Outcome copy_into(const at::Tensor& destination, const at::Tensor& source) {
  const at::ScalarType to = destination.scalar_type(), from = source.scalar_type();
  if (const Reason reason = check_dtypes(to, from)) return reason;
  const bool records_grad =
      is_differentiable(to) && (needs_grad(destination) || needs_grad(source));
  if (const Reason reason = check_writable(destination, records_grad)) return reason;
  if (const Reason reason = launch_copy(kCopyInto, destination, source)) return reason;
  if (records_grad) {
    record_copy(destination, source);
  } else {
    mark_written(destination);
  }
  return destination;
}

Outcome copy_to_new(Step step, const at::Tensor& x, at::ScalarType dtype, at::MemoryFormat format) {
  if (const Reason reason = check_dtypes(dtype, x.scalar_type())) return reason;
  const at::Tensor out = allocate_like(x, dtype, format);
  if (!out.defined()) return kWrongRank;
  if (const Reason reason = launch_copy(step, out, x)) return reason;
  if (is_differentiable(dtype) && needs_grad(x)) {
    CopyBackward::record(step.op, x, out,
                         [&](AutogradContext* ctx) { ctx->saved_data["dtype"] = x.scalar_type(); });
  }
  return out;
}

Outcome contiguous(const at::Tensor& x, at::MemoryFormat format) {
  if (x.is_contiguous(format)) {
    report_kernel(kContiguous, Report());
    return x;
  }
  if (format == at::MemoryFormat::Preserve) return "preserve_format is not a contiguous format";
  return copy_to_new(kContiguous, x, x.scalar_type(), format);
}

auto read_copy_into(const Op&, Arguments& args, handle destination, handle source,
                    handle non_blocking) {
  args.flag(non_blocking);  // It means nothing within one device.
  return
      [&to = args.tensor(destination), &from = args.tensor(source)] { return copy_into(to, from); };
}

auto read_copy(const Op& op, Arguments& args, handle input, handle dtype, handle memory_format) {
  return [&op, &x = args.tensor(input), type = args.optional_dtype(dtype),
          format = memory_format.is_none() ? at::MemoryFormat::Preserve
                                           : args.memory_format(memory_format)] {
    return copy_to_new(op, x, type.value_or(x.scalar_type()), format);
  };
}

auto read_contiguous(const Op&, Arguments& args, handle input, handle memory_format) {
  return [&x = args.tensor(input), format = args.memory_format(memory_format)] {
    return contiguous(x, format);
  };
}

const Method<kCopyInto, read_copy_into> kCopyIntoMethod;
const Method<kCopy, read_copy> kCopyMethod;
const Method<kClone, read_copy> kCloneMethod;
const Method<kContiguous, read_contiguous> kContiguousMethod;

const Route kCopyRoute(RouteKind::kCopy, kCopyInto, "copy_", [](Route::Values values) {
  return copy_into(values[0].toTensor(), values[1].toTensor());
});

}  // namespace

void record_copy(const at::Tensor& destination, const at::Tensor& source, bool spares_zeros) {
  CopyIntoBackward::record_in_place(kCopyInto, {destination, source}, destination, destination,
                                    [&](AutogradContext* ctx) {
                                      ctx->saved_data["dtype"] = source.scalar_type();
                                      // Without them, autograd would drop the gradient of the rest
                                      // of a view's base.
                                      if (spares_zeros && !destination.is_view())
                                        ctx->saved_data["spares_zeros"] = true;
                                    });
}

Outcome clone_tensor(const at::Tensor& x) {
  return copy_to_new(kClone, x, x.scalar_type(), at::MemoryFormat::Preserve);
}

}  // namespace fastops
