// The shape of a box, and how a block's threads share it. box.cuh has a drawing of these terms.
#pragma once

#include <optional>
#include <utility>

#include "kernels/map/problem.h"

namespace fastops::map {

constexpr int kMaxBoxThreads = 256;
constexpr int kMaxBoxRank = 6;

// The cells of a box, and so the elements that a thread has in flight.
constexpr int box_unroll(int width) { return width < 4 ? 32 / width : 64 / width; }

// A box along one of the layout's dimensions.
struct BoxSide {
  int size = 1;
  int in_cell = 1;
  int slot_stride = 0;  // In shared memory. It is 0 if the input is staged once for the whole side.
};

struct BoxPlan {
  static constexpr Kernel kKernel = Kernel::kBox;
  BoxSide sides[kMaxRank];
  int run_rank;     // So many of the fastest dimensions make a run. The last of them may be cut.
  int cut;          // The one other dimension that may be, or 0 if there is none.
  int run_threads;  // That write one run.
  int staged;       // The operand that goes through shared memory.

  int volume() const;
  int run_length() const;

  // Calls `f` with each dimension that is not in the run. The cut comes last, so that a box with
  // less of it lacks only its last runs.
  template <typename F>
  void for_each_across_runs(const Layout& layout, F&& f) const {
    for (int d = run_rank; d < layout.rank(); ++d) {
      if (d != cut) f(d);
    }
    if (cut) f(cut);
  }
};

// What a box should have, as nearly as the layout allows.
struct BoxTarget {
  int read_bytes;  // In one run of the input, at least.
  int bytes;
};

// Nothing unless the output has runs of several vectors.
std::optional<std::pair<BoxPlan, Grid>> plan_box(const Problem& problem, int staged, int vec_size,
                                                 BoxTarget target);

}  // namespace fastops::map
