// Adds a tensor's gradients inside our kernels, where autograd would run a kernel for each sum.
//
//     x --> norm --> attention --> add --> norm
//     `-----------------------------^
//
// Backward comes to the add first. Its node hands its gradient for x to the first norm's, and gives
// autograd none. That node then adds it to its own. The node that made x can take a gradient too,
// and adds it to the one that it gets from autograd.
//
// A cast's backward would only widen its gradient. So its node hands what it gets to the node that
// made its input, whose kernel reads the 16 bits, and it runs no kernel itself.
#pragma once

#include <torch/csrc/autograd/function.h>

#include <mutex>

#include "fuse/schedule.h"

namespace fastops::fused {

// A gradient that was handed to a node, for one of its edges or for its result.
struct Addend {
  EdgeId edge;
  at::Tensor grad;  // In the edge's dtype, or in 16 bits if that is float32.
};

using Addends = std::vector<Addend>;

// What a node has been handed. Several runs of backward may share a node, on several threads.
class Inbox {
 public:
  // For an edge. This bounds the memory, and serves attention's three projections and a residual.
  static constexpr int kMaxAddends = 4;

  // False if it is too late, or if the edge has no room.
  bool put(EdgeId edge, const at::Tensor& grad);

  // For the node to call as it starts.
  Addends take();

 private:
  std::mutex mutex_;
  int latest_started_ = -1;                      // Graph tasks are numbered in order.
  std::vector<std::pair<int, Addend>> addends_;  // Each with its graph task.
};

// A node that could add a gradient that is bound for input `input_nr` of `target`.
struct Taker {
  const torch::autograd::Node* target;
  uint32_t input_nr;
  torch::autograd::Node* node;
  Inbox* inbox;
  EdgeId edge;
};

// Appends what the node could take, if it is one of ours.
using ListTakers = void (*)(torch::autograd::Node&, std::vector<Taker>&);

// Whether a hook, retain_grad() or autograd.grad() will see the gradient that reaches `node`.
bool is_observed(torch::autograd::Node& node);

// `giver` is running, and about to return `grads`. Those that it hands on become undefined.
void hand_on(torch::autograd::Node& giver, torch::autograd::variable_list& grads,
             ListTakers list_takers);

// `giver` is running, and would return `grad` along its only edge, which leads to `destination`,
// with at most a wider dtype. If the node there takes it, `grad` becomes undefined.
void hand_to_maker(torch::autograd::Node& giver, const torch::autograd::Edge& destination,
                   at::Tensor& grad, ListTakers list_takers);

}  // namespace fastops::fused
