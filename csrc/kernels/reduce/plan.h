// Chooses how the reduction engine walks a call. Pure host code: no GPU is needed to plan.
//
// The constants here are compiled into the kernels. The thresholds are in tuning.h.
#pragma once

#include <optional>
#include <string>
#include <variant>

#include "kernels/core/launch.h"
#include "kernels/reduce/problem.h"

namespace fastops::reduce {

constexpr int kThreads = 256;

constexpr int kBatch = 4;  // Loads that a thread has in flight.

constexpr int kLongBatch = 8;  // The same, while it has that many left.

// What the kernels' register limit guarantees. A mask's offsets, flags and counts take more.
constexpr int blocks_per_sm(bool has_mask) { return has_mask ? 3 : 4; }

constexpr int kDirectMaxTerms = 16;
constexpr int kDirectMaxRank = 5;

// What the planner must know of a functor. run.cuh works it out.
struct FunctorInfo {
  int value_width;           // Of a partial result, in bytes.
  bool is_compound = false;  // That is a struct, and so has no kernels that load it as a scalar.
  bool is_basic = false;     // See Traits.
};

// One struct per kernel. Each kernel's file says when it is used.

struct DirectPlan {
  static constexpr Kernel kKernel = Kernel::kDirect;
  int max_terms;  // kBatch, or else kLongBatch if it is unrolled and kDirectMaxTerms if not.
  int unroll;     // Outputs for each thread: 1, or as many as have kDirectMaxTerms terms in all.
};

struct WarpRowsPlan {
  static constexpr Kernel kKernel = Kernel::kWarpRows;
  int row_vectors;
};

struct ShortRowsPlan {
  static constexpr Kernel kKernel = Kernel::kShortRows;
  int pitch;  // Elements from one row to the next.
  int rows_per_tile;
  bool has_many_rows;  // Each thread has several, whose outputs are contiguous.
};

struct SlabsPlan {
  static constexpr Kernel kKernel = Kernel::kSlabs;
  int pitch;  // Elements from one row of a slab to the next.
  int slabs_per_tile;
  int across;  // Threads that share a column.
};

// How the rows and the columns kernels read.
struct Reading {
  bool aligned;
  int64_t vectors;  // Along the inner dimension.
  // Threads that work together: `along` the inner dimension, by `across` the reduced ones.
  int along, across;
  bool has_long_batches;  // Their vectors bypass the L1, so no two may share a line.
};

struct RowsPlan : Reading {
  static constexpr Kernel kKernel = Kernel::kRows;
  int stretch_vectors;  // A step is this many vectors of a segment.
};

struct ColumnsPlan : Reading {
  static constexpr Kernel kKernel = Kernel::kColumns;
  int rows_per_load = 1;   // Rows that a block reads as one, so that they are whole vectors.
  int leftover = 0;        // Elements after the last whole load.
  bool combines_as_block;  // All threads combine the block's results, not just one row.
  int column_lanes;        // Lanes that then combine one column.
};

// One launch. The fastest dimension, along which vectors are loaded, is `inner`; the others are
// in `kept` and `reduced`. The direct kernel has no inner dimension.
struct Pass {
  std::variant<DirectPlan, WarpRowsPlan, ShortRowsPlan, SlabsPlan, RowsPlan, ColumnsPlan> kernel;
  Grid grid;
  int vec_size;  // Elements per load.

  Dim inner;
  Layout kept;
  Layout reduced;
  int64_t extent;  // Of the input, in elements.

  // Blocks that share an output. Each takes `share` steps and writes a partial result of its own.
  int64_t splits = 1;
  int64_t share = 0;
  int64_t split_stride = 0;
};

// If there is a second pass, the first writes `partials` results for it.
struct Plan {
  Pass first;
  std::optional<Pass> second;
  int64_t partials = 0;
};

// False for the few layouts that the kernels' 31-bit counters cannot walk.
bool can_plan(const Problem& problem);

// Whether it is faster to reduce into a temporary that is laid out like the input, and copy that:
// the output's order is very unlike the input's, or the input repeats along a kept dimension.
bool prefers_input_order(const Problem& problem, const Context& context);

Plan make_plan(const Problem& problem, FunctorInfo functor, const Context& context);

Kernel kernel_of(const Pass& pass);
std::string describe(const Plan& plan);

}  // namespace fastops::reduce
