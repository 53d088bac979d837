// A shortcut through torch::autograd::Function::apply, for an op that returns only new tensors.
//
// apply() spends about 2 microseconds on aliased, modified and forward-mode outputs, a fifth of a
// small call. This builds the same node without that. It leans on internals, so it is limited to
// the versions of torch that it was checked against; later ones go through apply().
#pragma once

#include <torch/csrc/autograd/custom_function.h>
#include <torch/headeronly/version.h>

#include "autograd/checks.h"

#define FASTOPS_CAN_ATTACH_NODES (TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR <= 14)

#if FASTOPS_CAN_ATTACH_NODES
namespace fastops {

template <typename Node>
auto make_node() {
  using torch::autograd::Edge;
  if constexpr (std::is_constructible_v<decltype(Edge::function), std::shared_ptr<Node>>) {
    // torch's deleter, found by argument lookup, frees long chains of nodes without recursing.
    return std::shared_ptr<Node>(new Node, [](Node* node) { deleteNode(node); });
  } else {
    return c10::make_intrusive<Node>();
  }
}

// `Function`'s backward must return `other_arguments` undefined gradients before the inputs'.
template <typename Function, typename Forward>
void attach_node(int other_arguments, Forward&& forward, at::TensorList inputs,
                 at::TensorList outputs) {
  using torch::autograd::Node;
  const auto node = make_node<torch::autograd::CppNode<Function>>();
  node->set_ctx_grad_fn(node);
  node->set_next_edges(torch::autograd::collect_next_edges(inputs));
  node->is_variable_input_.assign(other_arguments + inputs.size(), true);
  std::fill_n(node->is_variable_input_.begin(), other_arguments, false);
  {
    const c10::AutoGradMode no_grad(false);
    forward(&node->ctx_);
  }
  for (const at::Tensor& output : outputs) {
    if (is_differentiable(output.scalar_type())) {
      torch::autograd::impl::set_gradient_edge(output, {node, node->add_input_metadata(output)});
    } else {
      node->add_input_metadata(Node::undefined_input());
    }
  }
  node->save_variables_to_ctx();
#if TORCH_VERSION_MINOR >= 14
  torch::autograd::fire_node_creation_hooks(node);
#endif
}

}  // namespace fastops
#endif
