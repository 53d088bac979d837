// Chooses how the elementwise engine walks a call. Pure host code: no GPU is needed to plan.
#pragma once

#include <string>

#include "kernels/common/launch.h"
#include "kernels/common/layout.h"

namespace fastops::map {

// Elements that one thread of a kernel has in flight, in vectors (the strided kernel: singly).
constexpr int kFlatUnroll = 2;
constexpr int kRowsUnroll = 2;
constexpr int kStridedUnroll = 4;

constexpr int kMaxFlatThreads = 1024;
constexpr int kRowsThreads = 128;
constexpr int kStridedThreads = 128;
constexpr int kTileThreads = 256;

constexpr int kMaxAxisRank = 3;    // Dimensions that one side of a tile may be made of.
constexpr int kSegmentChunks = 8;  // Neighbouring lanes write this many vectors of one tile row.

// The gradient mask has one bit per element, numbered in the output's memory order.
enum class MaskUse { kNone, kWrite, kRead };

constexpr int64_t mask_bytes(int64_t numel) { return ceil_div<int64_t>(numel, 32) * 4; }

// Operand 0 is the output.
struct Problem {
  Layout layout;
  int operands;
  void* data[kMaxOperands];
  int width[kMaxOperands];  // Bytes per element.
  uint8_t* mask = nullptr;
  MaskUse mask_use = MaskUse::kNone;
};

enum class Kernel { kFlat, kRows, kStrided, kTile };

constexpr int kStaged = 1;  // The operand that a tile takes through shared memory.

// A transposing tile. `read` is the axis along which the staged input is contiguous, and `write`
// the axis along which the output is.
struct Tile {
  unsigned read_dims;   // Bit sets of the layout's dimensions.
  unsigned write_dims;  //
  int read_size;        // Elements of each axis in one tile.
  int write_size;       //
  int halo;             // Extra rows staged so that misaligned output rows can start early.
  int pitch;            // Elements from one staged row to the next.
  int row_drift;        // How the misalignment of a staged row grows from one row to the next.
  bool padded;          // One vector of padding follows every group of rows.
  bool packed_read;     // Staged rows are short and adjacent, so they are read as one run.
  bool packed_write;    // Likewise the output's rows.
};

struct Plan {
  Kernel kernel;
  Grid grid;
  int lanes;  // Elements per vector: 16 bytes of the widest operand.

  int head = 0;          // Flat: elements by which the output lies past a vector boundary.
  bool shifted = false;  // Flat: an input is aligned differently from the output.

  int64_t row_chunks = 0;  // Rows: vectors per row, or 0 where they run on from row to row.

  Tile tile{};

  // Threads own whole bytes of the mask only if their vectors start at multiples of `lanes`.
  // Otherwise they OR their bits into a cleared mask.
  bool shares_mask_words = false;
};

// For a plain copy: merges the elements of each row into the widest that every row allows.
void widen_elements(Problem& problem);

// False for the few layouts that the kernels' 31-bit counters cannot walk.
bool can_plan(const Problem& problem);

// `flat_threads` overrides the flat kernel's block size, unless it is 0.
Plan make_plan(const Problem& problem, int flat_threads);

const char* kernel_name(const Plan& plan);
std::string describe(const Problem& problem, const Plan& plan);

// All that an op hands to the engine, beside its functor.
struct Call {
  const Problem& problem;
  const Plan& plan;
  Queue queue;
};

}  // namespace fastops::map
