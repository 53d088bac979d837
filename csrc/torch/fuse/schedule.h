// The launches of a fused function, or of its backward, for any sizes and numbers.
//
// fastops/_fuse/runtime/launch_spec.py makes these, with the same names for the fields.
// Whatever can change from call to call is a Ref to a table of numbers, which a Binding supplies.
#pragma once

#include <torch/csrc/utils/pybind.h>

#include "runtime/op.h"

namespace fastops::fused {

using Ref = int;
// A call's tensors are numbered: first its inputs, and then those that it makes.
using TensorId = int;
// So is all that an autograd node can have an edge to: first the inputs, then each node's result.
using EdgeId = int;

struct TensorSpec {
  at::ScalarType dtype;
  std::vector<Ref> sizes, strides;  // A given input has no strides here: any will do.
  Ref starts_at_zero;               // Whether a new one must be cleared.
};

// One step along `axis` of the launch is `step` steps along `dim` of the tensor.
struct Term {
  static constexpr int kStart = -1;   // As an axis: this moves the first element.
  static constexpr int kMemory = -1;  // As a dim: the step counts elements in memory.
  int axis, dim;
  Ref step;
};

struct Access {
  std::optional<TensorId> tensor;  // See fuse::Operand for those that have none.
  int slot, part;
  bool is_output, owns_slot, is_bits, is_per_row;
  std::vector<Term> terms;
  fuse::Reduction reduction;  // Without its scale.
  Ref scale;
};

struct Instruction {
  fuse::Step step;  // Without its constants.
  Ref a, b;
};

struct Kernel {
  std::vector<Ref> sizes;
  std::vector<Access> accesses;
  std::vector<Instruction> instructions;
  int slot_bytes, row_slot_bytes, loops;
  unsigned row_axes;
  bool has_whole_rows, has_channels;
  // Memory is held only from the first kernel that needs it to the last.
  std::vector<TensorId> makes, frees;
};

// An input that the call makes itself, from the device's generator.
struct Draw {
  Ref probability;  // Of a 1.
  // Of PyTorch's dropout kernel, for its mask as packed bits. 0 stands for Tensor.bernoulli_().
  Ref vec_size;
  Ref numel;
  // That kernel would take shorter vectors, and so other numbers, if this input were misaligned.
  std::optional<TensorId> aligned_input;
};

// The autograd node of one result.
struct NodeSpec {
  // The result, and then the saved intermediates that a second derivative goes through. A result
  // that is an input gets a new history.
  std::vector<TensorId> outputs;
  std::vector<EdgeId> edges;
  std::vector<TensorId> saved;
  bool is_gated, may_defer;  // See gradients.h.
  bool is_identity;          // Its result is its one input, or that in 16 bits. See handoff.h.
};

struct Schedule {
  EdgeId edge_to(int node) const { return input_count + node; }
  int given_count() const { return input_count - draws.size(); }
  int edge_count() const { return input_count + nodes.size(); }
  bool is_tracked_result(TensorId id) const {
    return std::ranges::any_of(nodes, [&](const NodeSpec& node) { return node.outputs[0] == id; });
  }

  int input_count;
  std::vector<Draw> draws;  // For the last of the inputs. The caller gives the others.
  std::vector<TensorSpec> tensors;
  std::vector<Kernel> kernels;
  std::vector<std::pair<TensorId, TensorId>> aliases;  // The first shares the second's memory.
  std::vector<std::optional<TensorId>> results;
  // How many in-place ops each of these has seen. The inputs among them are overwritten.
  std::vector<std::pair<TensorId, int>> writes;
  std::vector<NodeSpec> nodes;               // Each after those that it has an edge to.
  std::vector<std::vector<TensorId>> gates;  // The inputs of each.
  std::vector<TensorId> reordered_inputs;  // Their gradients may have other strides than in eager.
  bool is_wide = false;                    // Whether any kernel has 64-bit registers.
};

Schedule read_schedule(py::handle schedule);

// By each opcode's name in lower case, the fields of Python's OpcodeInfo.
py::dict opcode_table();

}  // namespace fastops::fused
