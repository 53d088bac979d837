// The shape of a transposing tile. tile.cuh has a drawing of these terms, and a worked example.
#pragma once

#include <optional>
#include <utility>

#include "kernels/map/problem.h"

namespace fastops::map {

constexpr int kMaxTileThreads = 256;
constexpr int kMaxAxisRank = 3;  // Dimensions that one side of a tile may be made of.
constexpr int kMaxHalo = 32;

enum class Staging {
  kAligned,
  // Each row is misaligned by a constant more than the last. The pitch drifts by the same amount,
  // so aligned vectors of the input land on aligned vectors of the tile.
  kDrifting,
  kShifted,  // Through registers.
};

// Rows run along the read axis, on which the staged input is contiguous,
// and columns along the write axis, on which the output is.
struct TilePlan {
  static constexpr Kernel kKernel = Kernel::kTile;
  unsigned read_dims;  // Bit sets of the layout's dimensions.
  unsigned write_dims;
  int read_tiles, write_tiles;  // Along each axis.
  bool reads_first;  // Neighbouring blocks lie along the read axis, and not the write axis.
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

  int row_threads;  // That stage one row.
  // That write different columns at once, or with packed writes, that write one run.
  int write_threads;

  int staged;  // The operand that goes through shared memory.

  bool is_far;  // Offsets take 64 bits.
};

// Nothing if the operand `staged` is not transposed, or no tile can hold it. `may_pack` says
// whether there is a kernel for packed writes.
std::optional<std::pair<TilePlan, Grid>> plan_tile(const Problem& problem, int staged, int vec_size,
                                                   bool may_pack);

}  // namespace fastops::map
