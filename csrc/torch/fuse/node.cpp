#include "fuse/node.h"

#include "autograd/saving.h"
#include "ops/copy.h"
#include "python/callback.h"

namespace fastops::fused {

const Op kFuseOp("fuse");

namespace {

using SharedBinding = std::shared_ptr<const Binding>;

// What a node remembers, other than tensors.
struct Forward {
  SharedBinding binding;
  std::optional<Keeping::Watch> watch;
};

// A tensor is the only owner of an object that compiled autograd accepts in a node's context.
at::Tensor as_tensor(std::unique_ptr<Forward> forward) {
  const auto release = [](void* owner) { delete static_cast<Forward*>(owner); };
  Forward* owner = forward.release();
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage({}, 1, c10::DataPtr(owner, owner, release, c10::kCPU)), c10::DispatchKey::CPU,
      caffe2::TypeMeta::Make<uint8_t>());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous({1});
  return tensor;
}

Forward& from_tensor(const at::Tensor& tensor) {
  return *static_cast<Forward*>(tensor.storage().data_ptr().get());
}

variable_list pick(const Tensors& tensors, const std::vector<TensorId>& ids) {
  variable_list picked;
  picked.reserve(ids.size());
  for (const TensorId id : ids) picked.push_back(tensors[id]);
  return picked;
}

struct FusedBackward : Differentiable<FusedBackward> {
  static variable_list gradients(AutogradContext* ctx, Step step, const variable_list& grads) {
    auto& [forward, watch] = from_tensor(ctx->saved_data["forward"].toTensor());
    if (watch) watch->check_before_backward();
    Tensors tensors(ctx->get_saved_variables());
    Request request;
    for (const at::Tensor& grad : grads) {
      request.has_gradient.push_back(grad.defined());
      if (grad.defined()) tensors.push_back(grad);
    }
    for (size_t i = 0; i < forward->schedule().tracked_inputs.size(); ++i) {
      request.is_needed.push_back(ctx->needs_input_grad(i));
    }
    Reason reason = nullptr;
    for (const at::Tensor& tensor : tensors) {
      request.is_tracked.push_back(needs_grad(tensor));
      if (!reason) reason = check_op_in_backward(tensor);
    }
    const SharedBinding backward = forward->backward(request);
    if (!reason) reason = backward->check(tensors);

    variable_list results;
    if (reason) {
      report_fallback(step, reason);
      call_python([&] {
        const variable_list inputs(tensors.begin(), tensors.end());
        for (const py::handle result : backward->source().attr("run_in_torch")(inputs)) {
          results.push_back(result.is_none() ? at::Tensor() : result.cast<at::Tensor>());
        }
      });
      return results;
    }
    run_and_record(step, backward, tensors);
    for (const auto& id : backward->schedule().results) {
      results.push_back(id ? tensors[*id] : at::Tensor());
    }
    return results;
  }
};

// An optimizer writes a leaf only after backward, and what is made in inference mode is copied.
bool may_be_overwritten(const at::Tensor& input) {
  return !input.is_inference() && !(input.is_leaf() && input.requires_grad());
}

}  // namespace

void run_and_record(Step step, const SharedBinding& binding, Tensors& tensors,
                    const std::shared_ptr<Keeping>& keeping) {
  binding->run(step, tensors);
  const Schedule& schedule = binding->schedule();
  if (schedule.tracked_outputs.empty()) return;

  // Autograd lets a node that writes to a view have no other output. So the node's output is an
  // alias of an overwritten input, and a second node says that this was copied into the input.
  variable_list outputs = pick(tensors, schedule.tracked_outputs);
  const auto is_input = [&](size_t i) {
    return schedule.tracked_outputs[i] < schedule.input_count;
  };
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (is_input(i)) outputs[i] = outputs[i].variable_data();
  }
  auto forward = std::make_unique<Forward>();
  forward->binding = binding;
  Keeping::Watch* watch = keeping ? &forward->watch.emplace(keeping) : nullptr;
  variable_list saved = pick(tensors, schedule.saved);
  for (size_t i = 0; watch && i < saved.size(); ++i) {
    if (schedule.saved[i] >= schedule.input_count || !may_be_overwritten(saved[i])) continue;
    watch->add(saved[i]);
    if (watch->keeps_copies()) saved[i] = saved[i].clone();
  }
  FusedBackward::record(kFuseOp, pick(tensors, schedule.tracked_inputs), outputs,
                        [&](AutogradContext* ctx) {
                          ctx->saved_data["forward"] = as_tensor(std::move(forward));
                          save_inputs(ctx, std::move(saved));
                        });
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!is_input(i)) continue;
    const TensorId id = schedule.tracked_outputs[i];
    record_copy(tensors[id], outputs[i], std::ranges::count(schedule.tracked_inputs, id) > 0);
  }
  if (!watch) return;
  // A node must keep its own output, so here it is the caller that gets the copy.
  for (const TensorId id : schedule.saved) {
    if (id < schedule.input_count || !std::ranges::count(schedule.results, id)) continue;
    if (watch->keeps_copies()) tensors[id] = tensors[id].clone();
    watch->add(tensors[id]);
  }
}

}  // namespace fastops::fused
