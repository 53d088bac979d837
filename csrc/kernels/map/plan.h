// Chooses how the elementwise engine walks a call. Pure host code: no GPU is needed to plan.
#pragma once

#include <optional>
#include <string>

#include "kernels/map/problem.h"

namespace fastops::map {

// Vectors that a thread has in flight.
constexpr int kFlatUnroll = 2;
constexpr int kRowsUnroll = 2;
constexpr int kRepeatUnroll = 4;
// Single elements likewise, of which narrow types need more to cover the latency.
constexpr int strided_unroll(int lanes) { return lanes >= 4 ? 8 : 2 * lanes; }

// Single elements of eight bytes take fewer instructions than ragged pairs of them.
constexpr int kMaxScalarLanes = 2;

constexpr int kMaxFlatThreads = 1024;
constexpr int kRowsThreads = 128;
constexpr int kMaxTileThreads = 256;

constexpr int kMaxAxisRank = 3;  // Dimensions that one side of a tile may be made of.
constexpr int kMaxHalo = 32;
constexpr int kStaged = 1;  // The operand that a tile takes through shared memory.

enum class Kernel { kFlat, kAlignedRows, kRows, kRepeat, kStrided, kTile };

enum class Staging {
  kAligned,
  // Each row is misaligned by a constant more than the last. The pitch drifts by the same amount,
  // so aligned vectors of the input land on aligned vectors of the tile.
  kDrifting,
  kShifted,  // Through registers.
};

// A transposing tile. Its rows run along the read axis, on which the staged input is contiguous,
// and its columns along the write axis, on which the output is.
struct Tile {
  unsigned read_dims;  // Bit sets of the layout's dimensions.
  unsigned write_dims;
  int read_tiles, write_tiles;  // Along each axis.
  int columns;
  int rows;     // Not counting the halo.
  int halo;     // Extra rows, so that misaligned runs of the output can start early.
  int segment;  // Neighbouring lanes write this many vectors of one column.
  int pitch;    // Elements from one staged row to the next.
  bool padded;  // One vector of padding follows every group of rows.
  Staging staging;
  int overhang;  // How far before a row its first vector may start.

  bool packed_read;  // Rows are short and adjacent in the input, so they are read as one run.
  // If not 0, columns are short, and those this far apart are adjacent in the output.
  int packed_write_period;
};

struct Plan {
  Kernel kernel;
  Grid grid;
  int lanes;  // Elements per vector: 16 bytes of the widest operand.

  int head = 0;          // Flat: elements by which the output lies past a vector boundary.
  bool shifted = false;  // Flat: an input is aligned differently from the output.

  int row_chunks = 0;  // Rows: vectors per row, or 0 where they run on from row to row.

  Tile tile{};

  // Threads own whole bytes of the mask only if their vectors start at multiples of `lanes`.
  // Otherwise they OR their bits into a cleared mask.
  bool shares_mask_words = false;
};

// The kernels that were compiled for a functor, beyond the last resort.
struct Repertoire {
  bool vectors, repeats, tiles, packed_tiles;
};

// For a problem within kMaxExtent. `flat_threads` sets the flat kernel's block size unless it is 0.
Plan make_plan(const Problem& problem, Repertoire repertoire, int flat_threads);

// Nothing if the first input is not worth transposing.
std::optional<Plan> plan_tile(const Problem& problem, int lanes);

const char* kernel_name(const Plan& plan);
std::string describe(const Problem& problem, const Plan& plan);

// All that an op hands to the engine, beside its functor.
struct Call {
  const Problem& problem;
  Plan& plan;  // The engine fills this in.
  Queue queue;
  int flat_threads;
};

}  // namespace fastops::map
