// Chooses how the reduction engine walks a call. Pure host code: no GPU is needed to plan.
#pragma once

#include <optional>
#include <string>

#include "kernels/common/dtype.h"
#include "kernels/common/launch.h"
#include "kernels/common/layout.h"

namespace fastops::reduce {

constexpr int kThreads = 256;

constexpr int kBatch = 4;  // Loads that a thread has in flight.

constexpr int kLongBatch = 8;  // The same, while it has that many left.

// What the kernels' register limit guarantees. A mask's offsets, flags and counts take more.
constexpr int blocks_per_sm(bool has_mask) { return has_mask ? 3 : 4; }

constexpr int kDirectMaxTerms = 16;
constexpr int kDirectMaxRank = 2;

// The layout's operands. Reduced dimensions have output stride 0.
constexpr int kOut = 0, kIn = 1, kMask = 2;

struct Problem {
  Layout layout;
  const void* in;
  void* out;
  DType in_dtype;
  DType out_dtype;
  double scale;  // Applied to each sum before it is rounded to out_dtype.

  // With a mask, each sum is divided by the number of its terms whose byte is not zero. The
  // divisors, at least 1, also go to `counts` if it is set, in the output's layout.
  bool has_mask = false;
  const uint8_t* mask = nullptr;
  int64_t* counts = nullptr;
};

enum class Kernel { kDirect, kRows, kShortRows, kWarpRows, kColumns, kSlabs };

// One launch. The fastest dimension, along which vectors are loaded, is `inner`; the others are
// in `kept` and `reduced`. The direct kernel has no inner dimension.
struct Pass {
  Kernel kernel;
  Grid grid;
  Dim inner;
  Layout kept;
  Layout reduced;
  int64_t extent;  // Of the input, in elements.

  int lanes = 1;  // Elements per load.
  bool aligned = true;
  int64_t vectors = 0;  // Along the inner dimension.

  // Threads that work together: `along` the inner dimension, by `across` the reduced ones.
  int along = 1;
  int across = 1;

  // Blocks that share an output. Each takes `share` steps and writes a partial sum of its own.
  int64_t splits = 1;
  int64_t share = 0;
  int64_t split_stride = 0;

  // Rows.
  int piece_vectors = 0;  // A step is this many vectors of a segment.

  // Columns.
  int fold = 1;      // Rows that a block reads as one, so that they are whole vectors.
  int leftover = 0;  // Elements after the last whole folded row.
  bool combines_as_block = false;  // All threads add up the block's sums, not just one row.

  // Rows and columns. Vectors in long batches bypass the L1, so no two may share a line.
  bool has_long_batches = false;

  // Short rows and slabs.
  int slabs_per_tile = 0;
};

// If there is a second pass, the first writes `partials` sums for it.
struct Plan {
  Pass first;
  std::optional<Pass> second;
  int64_t partials = 0;
};

constexpr DType accumulator_of(DType dtype) {
  return dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

// Bytes of a partial sum, which has a count beside it if there is a mask.
inline int sum_width(const Problem& problem) {
  return width_of(accumulator_of(problem.in_dtype)) * (problem.has_mask ? 2 : 1);
}

// Turns the reduced dimensions along which the input repeats into a factor of the scale.
void drop_repeated_terms(Problem& problem);

// False for the few layouts that the kernels' 31-bit counters cannot walk.
bool can_plan(const Problem& problem);

// Whether it is faster to reduce into a temporary that is laid out like the input, and copy that:
// the output's order is very unlike the input's, or the input repeats along a kept dimension.
bool prefers_input_order(const Problem& problem, int sm_count);

Plan make_plan(const Problem& problem, int sm_count);

const char* kernel_name(const Plan& plan);
std::string describe(const Plan& plan);

struct Call {
  const Problem& problem;
  const Plan& plan;
  void* partials;
  Queue queue;
};

}  // namespace fastops::reduce
