#include "fuse/gradients.h"

#include "fuse/node.h"
#include "python/callback.h"

namespace fastops::fused {

at::Tensor sum_of(const at::Tensor& a, const at::Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() ? a : b;
  return a.is_sparse() ? b.add(a) : a.add(b);  // PyTorch adds sparse to dense, and not the reverse.
}

variable_list run_backward(Step step, const Binding& forward, c10::ArrayRef<Incoming> nodes) {
  const Schedule& schedule = forward.schedule();
  Request request{.runs = std::string(schedule.nodes.size(), false),
                  .addend_counts = std::string(schedule.edge_count(), 0),
                  .is_needed = std::string(schedule.edge_count(), false)};
  Tensors tensors;
  for (const Incoming& incoming : nodes) {
    request.runs[incoming.node] = true;
    tensors.append(incoming.saved.begin(), incoming.saved.end());
    const std::vector<EdgeId>& edges = schedule.nodes[incoming.node].edges;
    for (size_t i = 0; i < edges.size(); ++i) request.is_needed[edges[i]] |= incoming.is_needed[i];
  }
  const size_t saved_count = tensors.size();
  for (const Incoming& incoming : nodes) {
    for (const at::Tensor& grad : incoming.grads) {
      request.has_gradient.push_back(grad.defined());
      if (grad.defined()) tensors.push_back(grad);
    }
  }
  std::multimap<EdgeId, at::Tensor> addends;
  for (const Incoming& incoming : nodes) {
    for (const auto& [edge, grad] : incoming.addends) addends.emplace(edge, grad);
  }
  for (const auto& [edge, grad] : addends) {
    ++request.addend_counts[edge];
    request.addend_dtypes.push_back(grad.scalar_type() == at::kHalf       ? kFloat16Addend
                                    : grad.scalar_type() == at::kBFloat16 ? kBFloat16Addend
                                                                          : kAsItsEdge);
    tensors.push_back(grad);
  }
  if (tensors.size() == saved_count) return variable_list(schedule.edge_count());

  Reason reason = nullptr;
  for (const at::Tensor& tensor : tensors) {
    request.is_tracked.push_back(needs_grad(tensor));
    if (!reason) reason = check_op_in_backward(tensor);
  }
  const SharedBinding backward = forward.backward(request);
  if (!reason) reason = backward ? backward->check(tensors) : "it is too much work to schedule";

  variable_list results;
  if (reason) {
    report_fallback(step, reason);
    call_python([&] {
      const variable_list inputs(tensors.begin(), tensors.end());
      const py::object run = forward.source().attr("backward_in_torch");
      for (const py::handle result : run(request.for_python(), inputs)) {
        results.push_back(result.is_none() ? at::Tensor() : result.cast<at::Tensor>());
      }
    });
    return results;
  }
  run_and_record(step, backward, tensors);
  results.reserve(schedule.edge_count());
  for (const auto& id : backward->schedule().results) {
    results.push_back(id ? tensors[*id] : at::Tensor());
  }
  return results;
}

void PendingGradients::add(const Binding& forward, Incoming incoming) {
  const std::lock_guard lock(mutex_);
  Pass& pass = passes_[torch::autograd::get_current_graph_task_id()];
  // A gate may have run a later result's node already.
  if (const auto earlier = pass.grads.extract(forward.schedule().edge_to(incoming.node))) {
    incoming.grads[0] = sum_of(incoming.grads[0], earlier.mapped());
  }
  const auto place = std::ranges::lower_bound(pass.nodes, incoming.node, {}, &Incoming::node);
  pass.nodes.insert(place, std::move(incoming));
}

variable_list PendingGradients::take(Step step, const Binding& forward,
                                     const std::vector<EdgeId>& edges) {
  const int task = torch::autograd::get_current_graph_task_id();
  std::unique_lock lock(mutex_);
  Pass pass = std::move(passes_[task]);
  passes_.erase(task);
  lock.unlock();  // Backward may need the GIL.

  if (!pass.nodes.empty()) {
    const variable_list grads = run_backward(step, forward, std::exchange(pass.nodes, {}));
    for (size_t edge = 0; edge < grads.size(); ++edge) {
      if (grads[edge].defined()) pass.grads[edge] = sum_of(pass.grads[edge], grads[edge]);
    }
  }
  variable_list taken;
  for (const EdgeId edge : edges) {
    const auto found = pass.grads.extract(edge);
    taken.push_back(found ? std::move(found.mapped()) : at::Tensor());
  }
  lock.lock();
  if (!pass.grads.empty()) passes_[task] = std::move(pass);
  return taken;
}

}  // namespace fastops::fused
