// Chooses how the reduction engine walks a call. Pure host code: no GPU is needed to plan.
#pragma once

#include <optional>
#include <string>

#include "kernels/common/dtype.h"
#include "kernels/common/launch.h"
#include "kernels/common/layout.h"

namespace fastops::reduce {

constexpr int kThreads = 256;
constexpr int kBlocksPerSm = 4;  // What the kernels' register limit guarantees.
constexpr int kBatch = 4;        // Loads that a thread has in flight.

constexpr int kLongBatch = 8;  // The same, while it has that many left.

constexpr int kDirectMaxTerms = 16;
constexpr int kDirectMaxRank = 2;

constexpr int kIn = 0, kOut = 1;  // The layout's operands. Reduced dimensions have output stride 0.

struct Problem {
  Layout layout;
  const void* in;
  void* out;
  DType in_dtype;
  DType out_dtype;
  double scale;  // Applied to each sum before it is rounded to out_dtype.
};

enum class Kernel { kDirect, kRows, kColumns, kSlabs };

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

  int piece_vectors = 0;  // Rows: a step is this many vectors of a segment.
  int fold = 1;           // Columns: rows read as one, so that they are whole vectors.
  bool combines_as_block =
      false;                      // Columns: all threads add up the block's sums, not just one row.
  bool has_long_batches = false;  // These bypass the L1, so no two of them may share a line.
  int slabs_per_tile = 0;         // Slabs.
};

// If there is a second pass, the first writes `partials` sums in the accumulation type.
struct Plan {
  Pass first;
  std::optional<Pass> second;
  int64_t partials = 0;
};

constexpr DType accumulator_of(DType dtype) {
  return dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

// False for the few layouts that the kernels' 31-bit counters cannot walk.
bool can_plan(const Problem& problem);

// Whether the output's order is so unlike the input's that it is faster to reduce into a temporary
// in the input's order, and transpose that.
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
