#include "fuse/handoff.h"

#include <torch/csrc/autograd/graph_task.h>

#include "autograd/checks.h"

namespace fastops::fused {
namespace {

using torch::autograd::get_current_graph_task_id;

auto destination_of(const Taker& taker) { return std::pair(taker.target, taker.input_nr); }

// By destination, and then in the order in which autograd tends to run them.
const std::vector<Taker>& takers_in_graph(ListTakers list_takers) {
  // The pointers are good for as long as the graph task runs, and no other has its number.
  thread_local std::vector<Taker> takers;
  thread_local int task = -1;
  if (task != get_current_graph_task_id()) {
    takers.clear();
    for (auto* node : *torch::autograd::get_current_graph_task_nodes_in_graph()) {
      list_takers(*node, takers);
    }
    std::ranges::sort(takers, {}, [](const Taker& taker) {
      return std::pair(destination_of(taker), ~taker.node->sequence_nr());
    });
    task = get_current_graph_task_id();
  }
  return takers;
}

// Whether the gradient for the giver's edge `i` may go by another way than autograd's.
bool may_give(torch::autograd::Node& giver, size_t i, const at::Tensor& grad) {
  // If this gradient is needed, so is every node that leads to its target. Each taker will run.
  return grad.defined() && !c10::GradMode::is_enabled() && giver.post_hooks().empty() &&
         giver.task_should_compute_output(i) && !check_op_in_backward(grad);
}

bool takes(const Taker& taker, torch::autograd::Node& giver, const at::Tensor& grad) {
  torch::autograd::Node& node = *taker.node;
  const bool would_show = &node == taker.target ? is_observed(node) : !node.post_hooks().empty();
  // A broadcast operand's gradient is a reduction, after which an addition is a kernel anyway.
  return !would_show && node.stream() == giver.stream() &&
         node.input_metadata(0).is_same_shape(grad) && taker.inbox->put(taker.edge, grad);
}

}  // namespace

bool Inbox::put(EdgeId edge, const at::Tensor& grad) {
  const int task = get_current_graph_task_id();
  const std::lock_guard lock(mutex_);
  const auto is_same = [&](const auto& x) { return x.first == task && x.second.edge == edge; };
  if (task <= latest_started_ || std::ranges::count_if(addends_, is_same) == kMaxAddends) {
    return false;
  }
  addends_.push_back({task, {edge, grad}});
  return true;
}

Addends Inbox::take() {
  const int task = get_current_graph_task_id();
  const std::lock_guard lock(mutex_);
  latest_started_ = std::max(latest_started_, task);
  Addends taken;
  for (const auto& [own, addend] : addends_) {
    if (own == task) taken.push_back(addend);
  }
  std::erase_if(addends_, [&](const auto& x) { return x.first == task; });
  return taken;
}

bool is_observed(torch::autograd::Node& node) {
  const auto* wanted = torch::autograd::get_current_graph_task_exec_info();
  const bool is_captured = wanted && wanted->contains(&node) && wanted->at(&node).captures_;
  return is_captured || !node.tensor_pre_hooks().empty() || !node.pre_hooks().empty() ||
         !node.retains_grad_hooks().empty() || !node.post_hooks().empty();
}

void hand_on(torch::autograd::Node& giver, torch::autograd::variable_list& grads,
             ListTakers list_takers) {
  for (size_t i = 0; i < grads.size(); ++i) {
    const auto& [target, input_nr] = giver.next_edge(i);
    at::Tensor& grad = grads[i];
    // Leaves are left out, so that the usual weights and a lone call need no search of the graph.
    if (!may_give(giver, i, grad) || target->num_outputs() == 0) continue;
    // Autograd would mend or report a gradient that does not fit.
    const auto& expected = target->input_metadata(input_nr);
    if (grad.dtype() != expected.dtype() || !expected.is_same_shape(grad)) continue;
    const auto takers = std::ranges::equal_range(
        takers_in_graph(list_takers), destination_of({target.get(), input_nr}), {}, destination_of);
    if (std::ranges::any_of(takers, [&](const Taker& x) { return takes(x, giver, grad); })) {
      grad.reset();
    }
  }
}

void hand_to_maker(torch::autograd::Node& giver, const torch::autograd::Edge& destination,
                   at::Tensor& grad, ListTakers list_takers) {
  if (!may_give(giver, 0, grad)) return;
  std::vector<Taker> takers;
  list_takers(*destination.function, takers);
  const auto maker = std::ranges::find(
      takers, destination_of({destination.function.get(), destination.input_nr}), destination_of);
  if (maker != takers.end() && takes(*maker, giver, grad)) grad.reset();
}

}  // namespace fastops::fused
