// The common part of the ops' autograd nodes.
//
// An op first runs its kernel, which may decline. Only then, and only if an input needs a gradient,
// does it record a node. So the kernel's path is the same with and without autograd.
#pragma once

#include <c10/util/FunctionRef.h>
#include <torch/csrc/autograd/custom_function.h>

#include "autograd/attach_node.h"
#include "runtime/observe.h"

namespace fastops {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// `Derived` supplies the backward, which returns a gradient, or an undefined tensor, per input:
//
//   static variable_list gradients(AutogradContext*, Step, const variable_list& grads);
//
// `grads` has an entry per output. At least one is defined, unless it sets kRunsWithoutGradients.
template <typename Derived>
struct Differentiable : torch::autograd::Function<Derived> {
  static constexpr bool kRunsWithoutGradients = false;

  // Keeps what backward needs. It always runs with gradients off.
  using Save = c10::function_ref<void(AutogradContext*)>;

  // Makes new tensors the results of `op` on `inputs`, all of which are defined.
  static void record(const Op& op, at::TensorList inputs, at::TensorList outputs, Save save) {
#if FASTOPS_CAN_ATTACH_NODES
    const auto fill = [&](AutogradContext* ctx) { fill_context(ctx, op, inputs, save); };
    attach_node<Derived>(kOtherArguments, fill, inputs, outputs);
#else
    record_in_place(op, inputs, outputs, {}, save);
#endif
  }

  // The same, where those of the outputs that are in `overwritten` are inputs too.
  static void record_in_place(const Op& op, at::TensorList inputs, at::TensorList outputs,
                              at::TensorList overwritten, Save save) {
    AutogradContext* context = nullptr;
    const auto body = [&](AutogradContext* ctx) {
      fill_context(context = ctx, op, inputs, save);
      ctx->mark_dirty(overwritten.vec());
      return outputs.vec();
    };
    Derived::apply(Body(body), inputs);
    // Compiled autograd refuses a node that still lists what it wrote. The outputs keep it alive.
    context->mark_dirty({});
  }

  // What torch::autograd::Function calls.

  using Body = c10::function_ref<variable_list(AutogradContext*)>;

  static variable_list forward(AutogradContext* ctx, Body body, at::TensorList) {
    return body(ctx);
  }

  static variable_list backward(AutogradContext* ctx, const variable_list& grads) {
    auto& saved = ctx->saved_data;
    variable_list result(kOtherArguments + (saved.count("inputs") ? saved["inputs"].toInt() : 1));
    if (Derived::kRunsWithoutGradients || std::ranges::any_of(grads, &at::Tensor::defined)) {
      const Step step(Op::with_id(saved["op"].toInt()), /*backward=*/true);
      const ProfiledStep profiled(step);
      variable_list own = Derived::gradients(ctx, step, grads);
      TORCH_INTERNAL_ASSERT(kOtherArguments + own.size() == result.size());
      std::move(own.begin(), own.end(), result.begin() + kOtherArguments);
    }
    return result;
  }

 private:
  static constexpr int kOtherArguments = 1;  // The body.

  static void fill_context(AutogradContext* ctx, const Op& op, at::TensorList inputs, Save save) {
    ctx->set_materialize_grads(false);
    ctx->saved_data["op"] = op.id;
    // Every entry costs host time, so the usual case has none.
    if (inputs.size() != 1) ctx->saved_data["inputs"] = static_cast<int64_t>(inputs.size());
    save(ctx);
  }
};

// For a tensor that was written with no node recorded. Below autograd, it is the dispatcher's job.
inline void mark_written(const at::Tensor& tensor) {
  if (c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::ADInplaceOrView)) return;
  torch::autograd::impl::bump_version(tensor);
}

// Backward cannot hand a call back to Python, so it falls back here.
template <typename InTorch>
at::Tensor or_in_torch(Step step, const Outcome& outcome, InTorch&& in_torch) {
  if (!outcome.declined) return outcome.result;
  report_fallback(step, outcome.declined);
  return in_torch();
}

}  // namespace fastops
