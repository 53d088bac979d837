// Runs the backward of some of a call's autograd nodes as one program.
//
// Each result has a node of its own, with the edges that it would have in eager. Were each to run
// its own program, a residual with a norm would take three kernels for what one can do. So nodes
// that have an edge in common put their work off, and reach the inputs only through gates:
//
//     y = norm(h, w) ----> h = x + r ----> x, r
//            `-----------> gate ---------> w
//
// A node leaves its gradient in a PendingGradients, and hands autograd none. Autograd comes to the
// oldest node after the others, and to the gates after that. The first of those to run does all
// that is pending, and each passes on its own inputs' gradients. Any other order gives the same
// results.
#pragma once

#include <map>
#include <mutex>

#include "autograd/function.h"
#include "fuse/binding.h"
#include "fuse/handoff.h"

namespace fastops::fused {

// What one node was given.
struct Incoming {
  int node;
  variable_list saved;
  variable_list grads;  // For each of its outputs.
  Addends addends;
  std::string is_needed;  // For each of its edges.
};

// `nodes` are in ascending order. Gives a gradient, or an undefined tensor, for every EdgeId.
variable_list run_backward(Step step, const Binding& forward, c10::ArrayRef<Incoming> nodes);

// Shared by the nodes and gates of one call.
class PendingGradients {
 public:
  void add(const Binding& forward, Incoming incoming);

  // Runs what is pending, and gives the gradients that have come up for these edges.
  variable_list take(Step step, const Binding& forward, const std::vector<EdgeId>& edges);

 private:
  struct Pass {
    std::vector<Incoming> nodes;
    std::map<EdgeId, at::Tensor> grads;
  };

  std::mutex mutex_;
  std::map<int, Pass> passes_;  // By graph task, since backward may run on several threads.
};

// Either may be undefined.
at::Tensor sum_of(const at::Tensor& a, const at::Tensor& b);

}  // namespace fastops::fused
