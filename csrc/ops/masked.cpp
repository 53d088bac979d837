#include "ops/masked.h"

#include "ops/eligibility.h"
#include "ops/saved_mask.h"

namespace fastops {
namespace {

struct MaskedBackward : Differentiable<MaskedBackward> {
  static constexpr int kInputs = 1;

  static variable_list gradients(AutogradContext* ctx, Step step, const at::Tensor& grad) {
    return {SavedMask(ctx, step, ctx->get_saved_variables()[0], grad).apply(grad)};
  }
};

}  // namespace

Outcome run_masked(Op op, const at::Tensor& out, bool is_new, MapCall::Tensors inputs,
                   MapCall::Kernel kernel) {
  const at::Tensor& x = **inputs.begin();
  const bool records_grad = needs_grad(x);
  if (!is_new) {
    if (const Reason reason = check_writable(out, records_grad)) return reason;
  }
  MapCall call(out, inputs);
  if (call.declined()) return call.declined();

  const auto forward = [&](AutogradContext* ctx) {
    if (ctx) {
      ctx->save_for_backward({call.write_mask()});
      save_order(ctx, out);
    }
    call.run(op, kernel);
    if (!is_new) mark_written(ctx, out);
    return out;
  };
  return MaskedBackward::run(op, recording(records_grad, !is_new), forward, x);
}

}  // namespace fastops
