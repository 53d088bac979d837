// Chooses how the elementwise engine walks a call. Pure host code: no GPU is needed to plan.
//
// On an H200, memory speed leaves about 150 instructions for each 16 bytes copied, and half that if
// a kernel only reads or only writes. So each kind of layout has a kernel that does no more index
// arithmetic than it must, and a block takes one tile, which measures faster than a capped grid.
//
// The constants here are compiled into the kernels. The thresholds are in the .cpp files.
#pragma once

#include <string>
#include <variant>

#include "kernels/map/box/plan.h"
#include "kernels/map/problem.h"
#include "kernels/map/tile/plan.h"

namespace fastops::map {

// Vectors that a thread has in flight.
constexpr int kFlatUnroll = 2;
constexpr int kRowsUnroll = 2;
constexpr int kRepeatUnroll = 4;
constexpr int kPeriodicUnroll = 4;
constexpr int kQuadsUnroll = 4;
// Scalars likewise, of which narrow types need more to cover the latency.
constexpr int strided_unroll(int vec_size) { return vec_size >= 4 ? 8 : 2 * vec_size; }
constexpr int kShortUnroll = 2;

// Scalars of eight bytes take fewer instructions than ragged pairs of them.
constexpr int kMaxScalarVecSize = 2;

constexpr int kQuad = 4;  // The elements of a short vector, in the kernel of that name.

constexpr int kMaxFlatThreads = 1024;
constexpr int kRowsThreads = 128;

// One struct per kernel. Each kernel's file says when it is used.

struct FlatPlan {
  static constexpr Kernel kKernel = Kernel::kFlat;
  int head;          // Elements by which the output lies past a vector boundary.
  bool shifted;      // An input is aligned differently from the output.
  bool is_plain;     // Every operand is aligned, and none is a single value.
  int first;         // The element at which the first tile of vectors starts.
  int vector_tiles;  // The other tiles take the elements before and after these, as scalars.
};

struct PeriodicPlan {
  static constexpr Kernel kKernel = Kernel::kPeriodic;
  int spacing;       // In vectors.
  int ahead_per_sm;  // How many elements further on to ask the L2 for.
};

struct AlignedRowsPlan {
  static constexpr Kernel kKernel = Kernel::kAlignedRows;
};

struct RaggedRowsPlan {
  static constexpr Kernel kKernel = Kernel::kRows;
  int row_chunks;  // Vectors per row, or 0 where they run on from row to row.
};

struct RepeatPlan {
  static constexpr Kernel kKernel = Kernel::kRepeat;
};

struct QuadsPlan {
  static constexpr Kernel kKernel = Kernel::kQuads;
};

struct StridedPlan {
  static constexpr Kernel kKernel = Kernel::kStrided;
  bool is_short;  // Threads take kShortUnroll elements, and not as many as they can.
};

struct Plan {
  std::variant<FlatPlan, PeriodicPlan, AlignedRowsPlan, RaggedRowsPlan, RepeatPlan, QuadsPlan,
               StridedPlan, TilePlan, BoxPlan>
      kernel;
  Grid grid;
  int vec_size;  // Elements per vector: 16 bytes of the widest operand.

  // Threads own whole bytes of the saved bits only if their vectors start at multiples of
  // `vec_size`. Otherwise they OR their bits into cleared words.
  bool shares_bit_words = false;
};

// Which kernels exist for a functor. `strided` always does.
struct CompiledKernels {
  bool flat_and_rows, repeat, tile_and_box, packed_tile, far_tile, periodic, quads;
};

// For a problem within kMaxExtent.
Plan make_plan(const Problem& problem, CompiledKernels compiled, const Context& context);

// For a problem of at most kMaxExtent elements, however far apart. Nothing unless a tile suits it.
std::optional<Plan> plan_far_tile(const Problem& problem, CompiledKernels compiled);

Kernel kernel_of(const Plan& plan);
const char* kernel_name(const Plan& plan);
std::string describe(const Problem& problem, const Plan& plan);

}  // namespace fastops::map
