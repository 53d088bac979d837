// hardsigmoid and hardswish.
#include <ATen/ops/hardswish_backward.h>

#include "kernels/kernels.h"
#include "ops/autograd.h"
#include "ops/eligibility.h"
#include "ops/masked.h"
#include "ops/ops.h"

namespace fastops {
namespace {

Outcome hardswish_gradient(Step step, const at::Tensor& grad, const at::Tensor& x) {
  if (const Reason reason = check_backward(grad, x)) return reason;
  if (x.sizes() != grad.sizes()) return kHookChangedInput;
  return map_into(step, allocate_elementwise(x), {&grad, &x}, [&](const map::Call& call) {
    return kernels::hardswish_gradient(*float_dtype_of(x), call);
  });
}

struct HardswishBackward : Differentiable<HardswishBackward> {
  static constexpr int kInputs = 1;

  static variable_list gradients(AutogradContext* ctx, Step step, const at::Tensor& grad) {
    const at::Tensor x = ctx->get_saved_variables()[0];
    return {or_in_torch(step, hardswish_gradient(step, grad, x),
                        [&] { return at::hardswish_backward(grad, x); })};
  }
};

}  // namespace

Outcome hardsigmoid(const at::Tensor& x, bool inplace) {
  const auto dtype = float_dtype_of(x);
  if (!dtype) return kUnsupportedDType;
  return run_masked(Op::kHardsigmoid, inplace ? x : allocate_elementwise(x), !inplace, {&x},
                    [&](const map::Call& call) { return kernels::hardsigmoid(*dtype, call); });
}

Outcome hardswish(const at::Tensor& x, bool inplace) {
  const auto dtype = float_dtype_of(x);
  if (!dtype) return kUnsupportedDType;
  const bool records_grad = needs_grad(x);
  if (inplace) {
    if (const Reason reason = check_writable(x, records_grad)) return reason;
  }
  const at::Tensor out = inplace ? x : allocate_elementwise(x);
  MapCall call(out, {&x});
  if (call.declined()) return call.declined();

  // The clone keeps its history, which double backward follows.
  const Outcome original = inplace && records_grad
                               ? copy(Op::kClone, x, x.scalar_type(), at::MemoryFormat::Preserve)
                               : Outcome(x);
  if (original.declined) return original;
  const auto forward = [&](AutogradContext* ctx) {
    call.run(Op::kHardswish,
             [&](const map::Call& launch) { return kernels::hardswish(*dtype, launch); });
    if (ctx) ctx->save_for_backward({original.result});
    if (inplace) mark_written(ctx, out);
    return out;
  };
  return HardswishBackward::run(Op::kHardswish, recording(records_grad, inplace), forward, x);
}

}  // namespace fastops
