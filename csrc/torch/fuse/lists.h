// The calls of fastops.foreach, gathered into batches that each take a few launches.
#pragma once

#include <torch/csrc/utils/pybind.h>

namespace fastops::fused {

// Call i takes item i of each of `lists`, which are tuples. This takes the calls from `start` up to
// the first that no batch can have, and returns that one's number, and whether it ran them. It does
// not if their order matters.
//
// `prepare(i, by_shape)` is asked once for each kind of call. It gives a PreparedCall and the items
// that stand for call i's in it, or why there is none, or Ellipsis if that depends on the shapes.
// With `stacks`, the 0-dim results of a batch are one vector, in the place of its first result.
std::pair<size_t, bool> run_lists(const py::tuple& lists, size_t start, py::handle prepare,
                                  py::list results, bool stacks);

}  // namespace fastops::fused
