#include "fuse/node.h"

#include "autograd/saving.h"
#include "fuse/gradients.h"
#include "ops/copy.h"

namespace fastops::fused {

const Op kFuseOp("fuse");

namespace {

// What a node or a gate remembers, other than tensors.
struct Forward {
  SharedBinding binding;
  int index;                                  // Among the schedule's nodes, or among its gates.
  std::shared_ptr<PendingGradients> pending;  // Null for a node that shares no edge.
};

// Where it stays, since an Inbox cannot be moved.
struct Remembered : Forward {
  Inbox inbox;
};

// A tensor is the only owner of an object that compiled autograd accepts in a node's context.
void remember(AutogradContext* ctx, Forward forward) {
  const auto release = [](void* owner) { delete static_cast<Remembered*>(owner); };
  Remembered* owner = new Remembered{std::move(forward)};
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage({}, 1, c10::DataPtr(owner, owner, release, c10::kCPU)), c10::DispatchKey::CPU,
      caffe2::TypeMeta::Make<uint8_t>());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous({1});
  ctx->saved_data["forward"] = std::move(tensor);
}

Remembered& remembered(AutogradContext* ctx) {
  const c10::Storage& storage = ctx->saved_data["forward"].toTensor().storage();
  return *static_cast<Remembered*>(storage.data_ptr().get());
}

variable_list pick(c10::ArrayRef<at::Tensor> tensors, const std::vector<int>& ids) {
  variable_list picked;
  picked.reserve(ids.size());
  for (const int id : ids) picked.push_back(tensors[id]);
  return picked;
}

template <typename Function>
torch::autograd::CppNode<Function>* as_node_of(torch::autograd::Node* node) {
  return dynamic_cast<torch::autograd::CppNode<Function>*>(node);
}

// Null under compiled autograd, which calls backward with no node.
template <typename Function>
torch::autograd::Node* running_node(AutogradContext* ctx) {
  auto* node = as_node_of<Function>(torch::autograd::get_current_node().get());
  return node && &node->ctx_ == ctx ? node : nullptr;
}

void list_takers(torch::autograd::Node& node, std::vector<Taker>& takers);
const torch::autograd::Edge& edge_past_gate(const torch::autograd::Node& node, size_t i);

struct FusedBackward : Differentiable<FusedBackward> {
  static constexpr bool kRunsWithoutGradients = true;

  static bool may_defer(torch::autograd::Node& node, const Schedule& schedule,
                        const NodeSpec& spec) {
    if (!spec.may_defer || c10::GradMode::is_enabled() || !node.post_hooks().empty()) return false;
    for (size_t i = 0; i < spec.edges.size(); ++i) {
      const bool is_result = spec.edges[i] >= schedule.input_count;
      if (is_result && is_observed(*node.next_edge(i).function)) return false;
    }
    return true;
  }

  // Leaves in `incoming` only what the maker of the node's input did not take.
  static void pass_through(torch::autograd::Node& node, Incoming& incoming) {
    const torch::autograd::Edge& destination = edge_past_gate(node, 0);
    hand_to_maker(node, destination, incoming.grads[0], list_takers);
    for (Addend& x : incoming.addends) hand_to_maker(node, destination, x.grad, list_takers);
    std::erase_if(incoming.addends, [](const Addend& x) { return !x.grad.defined(); });
  }

  static variable_list gradients(AutogradContext* ctx, Step step, const variable_list& grads) {
    Remembered& own = remembered(ctx);
    const Binding& binding = *own.binding;
    const NodeSpec& spec = binding.schedule().nodes[own.index];
    // As in eager, a node that saved nothing can run again without retain_graph.
    Incoming incoming{own.index, spec.saved.empty() ? variable_list() : ctx->get_saved_variables(),
                      grads, own.inbox.take()};
    for (size_t i = 0; i < spec.edges.size(); ++i) {
      incoming.is_needed.push_back(ctx->needs_input_grad(i));
    }
    torch::autograd::Node* const node = running_node<FusedBackward>(ctx);
    if (node && spec.is_identity) pass_through(*node, incoming);
    variable_list results;
    if (own.pending) {
      const bool defers = node && may_defer(*node, binding.schedule(), spec);
      // With its history, a saved output would keep this node alive if backward ended in an error.
      for (at::Tensor& tensor : incoming.saved) tensor = defers ? tensor.variable_data() : tensor;
      own.pending->add(binding, std::move(incoming));
      if (defers) return variable_list(spec.edges.size());
      results = own.pending->take(step, binding, spec.edges);
    } else {
      results = pick(run_backward(step, binding, incoming), spec.edges);
    }
    if (node) hand_on(*node, results, list_takers);
    return results;
  }
};

struct FusedGate : Differentiable<FusedGate> {
  static constexpr bool kRunsWithoutGradients = true;

  static variable_list gradients(AutogradContext* ctx, Step step, const variable_list& grads) {
    const Forward& own = remembered(ctx);
    const std::vector<TensorId>& inputs = own.binding->schedule().gates[own.index];
    variable_list results = own.pending->take(step, *own.binding, inputs);
    for (size_t i = 0; i < results.size(); ++i) results[i] = sum_of(results[i], grads[i]);
    if (auto* node = running_node<FusedGate>(ctx)) hand_on(*node, results, list_takers);
    return results;
  }
};

const torch::autograd::Edge& edge_past_gate(const torch::autograd::Node& node, size_t i) {
  const torch::autograd::Edge& edge = node.next_edge(i);
  return as_node_of<FusedGate>(edge.function.get()) ? edge.function->next_edge(edge.input_nr)
                                                    : edge;
}

void list_takers(torch::autograd::Node& node, std::vector<Taker>& takers) {
  auto* const ours = as_node_of<FusedBackward>(&node);
  if (!ours) return;
  Remembered& own = remembered(&ours->ctx_);
  const Schedule& schedule = own.binding->schedule();
  takers.push_back({&node, 0, &node, &own.inbox, schedule.edge_to(own.index)});
  const std::vector<EdgeId>& edges = schedule.nodes[own.index].edges;
  for (size_t i = 0; i < edges.size(); ++i) {
    if (edges[i] >= schedule.input_count) continue;
    const auto& [target, input_nr] = edge_past_gate(node, i);
    takers.push_back({target.get(), input_nr, &node, &own.inbox, edges[i]});
  }
}

// `targets` has a tensor for each EdgeId, whose history is where such an edge leads.
void record_gate(Forward forward, const std::vector<TensorId>& inputs, Tensors& targets) {
  const variable_list originals = pick(targets, inputs);
  for (const TensorId id : inputs) targets[id] = targets[id].variable_data();
  FusedGate::record(kFuseOp, originals, pick(targets, inputs),
                    [&](AutogradContext* ctx) { remember(ctx, std::move(forward)); });
}

void record_node(Forward forward, const Tensors& tensors, c10::ArrayRef<at::Tensor> targets) {
  const Schedule& schedule = forward.binding->schedule();
  const NodeSpec& spec = schedule.nodes[forward.index];
  variable_list outputs = pick(tensors, spec.outputs), saved = pick(tensors, spec.saved);
  // Several nodes may have saved one intermediate, so each gives an alias of it a history.
  for (size_t i = 1; schedule.nodes.size() > 1 && i < outputs.size(); ++i) {
    const auto place = std::ranges::find(spec.saved, spec.outputs[i]) - spec.saved.begin();
    saved[place] = outputs[i] = outputs[i].variable_data();
  }
  // Autograd lets a node that writes to a view have no other output. So the node's output is an
  // alias of an overwritten input, and a second node says that this was copied into the input.
  const TensorId result = spec.outputs[0];
  const bool is_input = result < schedule.input_count;
  if (is_input) outputs[0] = outputs[0].variable_data();
  FusedBackward::record(kFuseOp, pick(targets, spec.edges), outputs, [&](AutogradContext* ctx) {
    remember(ctx, std::move(forward));
    save_inputs(ctx, std::move(saved));
  });
  if (is_input) record_copy(tensors[result], outputs[0], std::ranges::count(spec.edges, result));
}

}  // namespace

void run_and_record(Step step, const SharedBinding& binding, Tensors& tensors) {
  binding->run(step, tensors);
  const Schedule& schedule = binding->schedule();
  if (schedule.nodes.empty()) return;
  if (schedule.nodes.size() == 1) return record_node({binding, 0}, tensors, tensors);

  Tensors targets(tensors.begin(), tensors.begin() + schedule.input_count);
  const bool is_gated = std::ranges::any_of(schedule.nodes, &NodeSpec::is_gated);
  const auto pending = is_gated ? std::make_shared<PendingGradients>() : nullptr;
  for (int i = 0; i < std::ssize(schedule.gates); ++i) {
    record_gate({binding, i, pending}, schedule.gates[i], targets);
  }
  for (int i = 0; i < std::ssize(schedule.nodes); ++i) {
    const NodeSpec& spec = schedule.nodes[i];
    record_node({binding, i, spec.is_gated ? pending : nullptr}, tensors, targets);
    targets.push_back(tensors[spec.outputs[0]]);
  }
}

}  // namespace fastops::fused
