// hardswish, whose backward needs the input.
#include <ATen/ops/hardswish_backward.h>

#include "autograd/function.h"
#include "ops/copy.h"
#include "python/method.h"
#include "runtime/launch.h"

namespace fastops {
namespace {

const Op kHardswish("hardswish");

Outcome hardswish_gradient(Step step, const at::Tensor& grad, const at::Tensor& x) {
  if (const Reason reason = check_backward(grad, x)) return reason;
  if (x.sizes() != grad.sizes()) return kHookChangedInput;
  return launch_into(step, kernels::hardswish_gradient, allocate_elementwise(x), grad, x);
}

struct HardswishBackward : Differentiable<HardswishBackward> {
  static variable_list gradients(AutogradContext* ctx, Step step, const variable_list& grads) {
    const at::Tensor x = ctx->get_saved_variables()[0];
    return {or_in_torch(step, hardswish_gradient(step, grads[0], x),
                        [&] { return at::hardswish_backward(grads[0], x); })};
  }
};

Outcome hardswish_to_new(const at::Tensor& x) {
  const at::Tensor out = allocate_elementwise(x);
  if (const Reason reason = launch(kHardswish, kernels::hardswish, out, x)) return reason;
  if (needs_grad(x)) {
    HardswishBackward::record(kHardswish, x, out,
                              [&](AutogradContext* ctx) { ctx->save_for_backward({x}); });
  }
  return out;
}

Outcome hardswish_in_place(const at::Tensor& x) {
  const bool records_grad = needs_grad(x);
  if (const Reason reason = check_writable(x, records_grad)) return reason;
  // The clone keeps its history, which double backward follows.
  const Outcome original = records_grad ? clone_tensor(x) : Outcome(at::Tensor());
  if (original.declined) return original;
  if (const Reason reason = launch(kHardswish, kernels::hardswish, x, x)) return reason;
  if (records_grad) {
    HardswishBackward::record_in_place(kHardswish, x, x, x, [&](AutogradContext* ctx) {
      ctx->save_for_backward({original.result});
    });
  } else {
    mark_written(x);
  }
  return x;
}

auto read_hardswish(const Op&, Arguments& args, handle input, handle inplace) {
  return [&x = args.tensor(input), in_place = args.flag(inplace)]() -> Outcome {
    if (!is_float(dtype_of(x))) return kUnsupportedDType;
    return in_place ? hardswish_in_place(x) : hardswish_to_new(x);
  };
}

const Method<kHardswish, read_hardswish> kHardswishMethod;

}  // namespace
}  // namespace fastops
