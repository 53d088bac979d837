// The common part of the ops' autograd functions.
#pragma once

#include <c10/util/FunctionRef.h>
#include <c10/util/strides.h>
#include <torch/csrc/autograd/custom_function.h>

#include "ops/allocate.h"
#include "ops/attach_node.h"
#include "ops/observe.h"

namespace fastops {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

enum class Recording { kNone, kNewTensor, kInPlace };

inline Recording recording(bool records_grad, bool inplace = false) {
  return !records_grad ? Recording::kNone : inplace ? Recording::kInPlace : Recording::kNewTensor;
}

// `Derived` supplies `static variable_list gradients(ctx, step, grad)`, one per input. The forward
// is a callable, so that an op runs the same code whether or not autograd records it.
template <typename Derived>
struct Differentiable : torch::autograd::Function<Derived> {
  using Body = c10::function_ref<at::Tensor(AutogradContext*)>;
  static constexpr int kOtherArguments = 2;

  // `body` gets a null context if autograd does not record the call.
  template <typename... Inputs>
  static at::Tensor run(Op op, Recording recording, Body body, const Inputs&... inputs) {
    if (recording == Recording::kNone) return body(nullptr);
#if FASTOPS_CAN_ATTACH_NODES
    if (recording == Recording::kNewTensor) {
      const auto body_in = [&](AutogradContext* ctx) { return forward(ctx, op, body); };
      return attach_node<Derived>(kOtherArguments, body_in, inputs...);
    }
#endif
    AutogradContext* context = nullptr;
    const auto noting_context = [&](AutogradContext* ctx) { return body(context = ctx); };
    at::Tensor result = Derived::apply(op, Body(noting_context), inputs...);
    // Compiled autograd refuses a node that still lists what it wrote. The result keeps it alive.
    context->mark_dirty({});
    return result;
  }

  template <typename... Inputs>
  static at::Tensor forward(AutogradContext* ctx, Op op, Body body, const Inputs&...) {
    ctx->set_materialize_grads(false);
    ctx->saved_data["op"] = static_cast<int64_t>(op);
    return body(ctx);
  }

  static variable_list backward(AutogradContext* ctx, const variable_list& grads) {
    variable_list result(kOtherArguments + Derived::kInputs);
    if (grads[0].defined()) {
      const Step step(static_cast<Op>(ctx->saved_data["op"].toInt()), /*backward=*/true);
      const ProfiledStep profiled(step);
      const variable_list own = Derived::gradients(ctx, step, grads[0]);
      std::copy(own.begin(), own.end(), result.begin() + kOtherArguments);
    }
    return result;
  }
};

// How a node takes an input that may be absent.
inline std::optional<at::Tensor> if_defined(const at::Tensor& input) {
  return input.defined() ? std::optional(input) : std::nullopt;
}

// Bumps the version of a tensor that the op wrote into, and rewrites its history if there is any.
// Below autograd, both are the dispatcher's job.
inline void mark_written(AutogradContext* ctx, const at::Tensor& tensor) {
  if (c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::ADInplaceOrView)) return;
  ctx ? ctx->mark_dirty({tensor}) : torch::autograd::impl::bump_version(tensor);
}

// Backward cannot hand a call back to Python, so it falls back here.
template <typename InTorch>
at::Tensor or_in_torch(Step step, const Outcome& outcome, InTorch&& in_torch) {
  if (!outcome.declined) return outcome.result;
  report_fallback(step, outcome.declined);
  return in_torch();
}

// Keeps tensors that the caller passed in. Autograd refuses one that was made in inference mode,
// because it has no version counter, so that one is copied.
inline void save_inputs(AutogradContext* ctx, variable_list inputs) {
  for (at::Tensor& input : inputs) {
    if (input.defined() && input.is_inference()) input = input.clone();
  }
  ctx->save_for_backward(std::move(inputs));
}

// The memory order of `tensor`, for backward to give its result. A contiguous one needs no entry.
inline void save_order(AutogradContext* ctx, const at::Tensor& tensor) {
  if (!tensor.is_contiguous()) ctx->saved_data["strides"] = c10::IntArrayRef(dense_strides(tensor));
}

inline at::DimVector saved_order(AutogradContext* ctx, c10::IntArrayRef sizes) {
  const auto entry = ctx->saved_data.find("strides");
  return entry == ctx->saved_data.end() ? c10::contiguous_strides(sizes)
                                        : entry->second.toDimVector();
}

}  // namespace fastops
