// Picks the two axes of a transposing tile, its shape, and how a block's threads share it.
#include "kernels/map/tile/plan.h"

#include <algorithm>
#include <numeric>

namespace fastops::map {
namespace {

// Eight tiles of this size fit in an SM, which keeps enough loads in flight across the barrier.
constexpr int kTileBytes = 16 * 1024;

// A narrow tile's threads have much to set up, so fewer of them do more each.
constexpr int kNarrowTileThreads = 128;
constexpr int kNarrowTileBytes = 12 * 1024;
constexpr int kWideningTileBytes = 8 * 1024;  // Each staged byte is more work there.

// As for flat work, DRAM prefers smaller blocks, where a thread has the instructions to spare.
constexpr int kAlignedTileBytes = 12 * 1024;
constexpr int kAlignedColumnBytes = 128;

// DRAM serves shorter runs than this below its full rate.
constexpr int kRunBytes = 256;
constexpr int kMaxRunElements = 128;  // Keeps a tile of bytes square.

// An axis of this many runs leaves little of its last tile empty.
constexpr int kLongAxisRuns = 8;

// A column shorter than this is never written by itself, if there is a choice.
constexpr int kMinColumnBytes = 64;

// Longer runs of the output than this are worth a halo that makes them start on a sector, so that
// no two blocks write parts of one.
constexpr int kMinSectorRunBytes = 2 * kRunBytes;

// Rows that lie closer than this are read as one run, gaps and all.
constexpr int kMaxPackedRowBytes = kRunBytes / 2;

// A narrow tile's few threads must be enough for this many packed runs at once.
constexpr int kMinRunsAtOnce = 4;

// A warp writes 128-byte pieces of four columns, which shared memory serves without conflict.
constexpr int kSegmentChunks = 8;

// Staging an input with wider gaps than this would fill the tile with elements nobody needs.
constexpr int kMaxStagedStride = 4;

// Axes that make fewer elements than this grow further before their columns are packed.
constexpr int kMinPackedElements = 640;

// One side of a tile: dimensions that follow each other in one operand's memory.
struct Axis {
  unsigned dims = 0;
  int64_t size = 1;
  int rank = 0;

  void take(const Layout& layout, int d) {
    dims |= 1u << d;
    size *= layout[d].size;
    ++rank;
  }
};

struct Axes {
  Axis read, write;
  int packed_write_period = 0;
};

// A bit set of the inputs that are the same tensor as `operand`, which is among them.
unsigned inputs_same_as(const Problem& problem, int operand) {
  unsigned same = 0;
  for (int k = 1; k < problem.operands; ++k) {
    if (problem.are_aliases(k, operand)) same |= 1u << k;
  }
  return same;
}

// Whether a step along `d` is `count` steps along dimension 0, for all but the staged operands.
bool continues_output(const Problem& problem, const TilePlan& tile, int d, int64_t count) {
  const Layout& layout = problem.layout;
  for (int k = 0; k < problem.operands && d < layout.rank(); ++k) {
    const bool is_staged = tile.staged_operands >> k & 1;
    if (!is_staged && layout[d].stride[k] != count * layout[0].stride[k]) return false;
  }
  return d < layout.rank();
}

// Short axes grow by the dimensions that continue them, the shorter one first.
Axes choose_axes(const Problem& problem, const TilePlan& tile, int read_dim) {
  const Layout& layout = problem.layout;
  const int staged = tile.staged;
  const int64_t step = layout[read_dim].stride[staged];
  Axes axes;
  auto& [read, write, period] = axes;
  read.take(layout, read_dim);
  write.take(layout, 0);
  for (int last_read = read_dim;;) {
    const int64_t read_bytes = read.size * step * problem.width[staged];
    const int64_t write_bytes = write.size * problem.width[0];
    const int next_write =
        continues_output(problem, tile, write.rank, write.size) ? write.rank : -1;
    int next_read = -1;
    for (int d = 1; d < layout.rank(); ++d) {
      if (!((read.dims | write.dims) >> d & 1) && layout[d].stride[staged] == read.size * step) {
        next_read = d;
      }
    }
    const auto may_grow = [](const Axis& axis, int64_t bytes) {
      return axis.rank < kMaxAxisRank && bytes < kLongAxisRuns * kRunBytes;
    };
    const bool grows_read = next_read >= 0 && may_grow(read, read_bytes);
    const bool grows_write =
        next_write >= 0 && !(read.dims >> next_write & 1) && may_grow(write, write_bytes);

    // The output goes on along the end of the read axis, so several columns make one run of it.
    if (next_write == last_read && write_bytes < kRunBytes &&
        read_bytes / layout[last_read].size < kRunBytes &&
        (!grows_read || read_bytes >= kRunBytes ||
         (write_bytes < kMinColumnBytes && read.size * write.size >= kMinPackedElements))) {
      period = read.size / layout[last_read].size;
      return axes;
    }
    // A dimension that continues both goes to a short read axis, since columns can be packed.
    const bool read_first = next_read == next_write
                                ? read_bytes < kMinColumnBytes || write_bytes >= kRunBytes
                                : read_bytes <= write_bytes;
    if (grows_read && (read_first || !grows_write)) {
      read.take(layout, last_read = next_read);
    } else if (grows_write) {
      write.take(layout, next_write);
    } else {
      return axes;
    }
  }
}

Staging choose_staging(const Problem& problem, const TilePlan& tile) {
  const Layout& layout = problem.layout;
  const int staged = tile.staged;
  const int lanes = kVectorBytes / problem.width[staged];
  const int64_t row_stride = layout[0].stride[staged];
  if (problem.runs_aligned(staged, tile.read_dims | tile.packed_read, lanes) &&
      tile.halo * row_stride % lanes == 0) {
    return Staging::kAligned;
  }
  // A packed run's padding counts vectors from its first element.
  if (tile.packed_read && row_stride % 2 == 0) return Staging::kShifted;
  int64_t rows = 1;
  for (int d = 0; tile.write_dims >> d & 1; rows *= layout[d++].size) {
    if ((layout[d].stride[staged] - rows * row_stride) % lanes != 0) return Staging::kShifted;
  }
  return Staging::kDrifting;
}

// Cuts `size` into equal parts of about `target`, so that the last tile is not mostly empty.
int even_part(int64_t size, int64_t target, int multiple) {
  const int64_t parts = ceil_div(size, std::max<int64_t>(target / multiple, 1) * multiple);
  return round_up<int64_t>(ceil_div(size, parts), multiple);
}

// The fewest threads, up to `most`, that cover `count` items in the fewest rounds.
int threads_to_cover(int count, int most) { return ceil_div(count, ceil_div(count, most)); }

// Sets how the block's threads share the tile, and returns their number. A staged row has
// `row_vectors` vectors.
int share_out(TilePlan& tile, int lanes, int row_vectors) {
  const int period = tile.packed_write_period;
  // A packed run needs as many threads as it takes vectors to make whole columns.
  const int cycle = period ? tile.rows / std::gcd(tile.rows, lanes) : 0;
  const bool takes_few =
      (period || tile.packed_read) && kMinRunsAtOnce * cycle <= kNarrowTileThreads;
  const int threads = takes_few ? kNarrowTileThreads : kMaxTileThreads;
  tile.row_threads = threads_to_cover(row_vectors, threads);
  tile.write_threads = period ? std::max(threads / period / cycle, 1) * cycle
                              : threads_to_cover(tile.columns, threads / tile.segment);
  return threads;
}

}  // namespace

std::optional<std::pair<TilePlan, Grid>> plan_tile(const Problem& problem, int staged, int lanes,
                                                   bool may_pack) {
  const Layout& layout = problem.layout;
  const int read_dim = layout.fastest_dim(staged);
  const int64_t step = layout[read_dim].stride[staged];
  if (read_dim == 0 || step > kMaxStagedStride || layout[0].stride[0] != 1) return std::nullopt;

  TilePlan tile{.staged = staged, .staged_operands = inputs_same_as(problem, staged)};
  const auto [read, write, best_period] = choose_axes(problem, tile, read_dim);
  const int period = may_pack ? best_period : 0;
  if (period != best_period && write.size * problem.width[0] < kMinColumnBytes) return std::nullopt;
  const int width = problem.width[staged];
  const int staged_lanes = kVectorBytes / width;
  const int64_t row_length = read.size * step;
  const int64_t row_stride = layout[0].stride[staged];

  tile.read_dims = read.dims;
  tile.write_dims = write.dims;
  tile.packed_write_period = period;
  tile.packed_read = !period && write.rank == 1 && row_stride * width < kMaxPackedRowBytes &&
                     row_stride > row_length - step && row_stride <= 2 * row_length;
  const int boundary = write.size * problem.width[0] > kMinSectorRunBytes && lanes < kVectorBytes
                           ? std::max(lanes, kSectorBytes / problem.width[0])
                           : lanes;
  if (!period && !problem.runs_aligned(0, write.dims, boundary)) tile.halo = boundary;

  tile.staging = choose_staging(problem, tile);
  tile.overhang = tile.staging == Staging::kDrifting ? staged_lanes - 1 : 0;

  const int64_t written = write.size + std::max(tile.halo - 1, 0);
  const bool is_plain =
      !period && !tile.packed_read && !tile.halo && width > 1 && tile.staging == Staging::kAligned;
  const bool is_narrow = period || tile.packed_read;
  const int narrow_bytes = problem.width[0] > width ? kWideningTileBytes : kNarrowTileBytes;
  const int capacity = (is_plain    ? kAlignedTileBytes
                        : is_narrow ? narrow_bytes
                                    : kTileBytes) /
                       width;
  const int run =
      std::min((is_plain ? kAlignedColumnBytes : kRunBytes) / std::max(width, problem.width[0]),
               kMaxRunElements);
  const int64_t target_rows = std::max<int64_t>(
      run,
      capacity / (tile.packed_read ? row_stride : round_up<int64_t>(row_length, staged_lanes)));
  if (period) {
    tile.rows = write.size;
  } else if (written < 2 * kSegmentChunks * lanes) {
    tile.rows = round_up<int64_t>(written, lanes);
    tile.segment = tile.rows / lanes;
  } else {
    tile.rows = even_part(written, target_rows, kSegmentChunks * lanes);
    tile.segment = kSegmentChunks;
  }

  if (tile.packed_read) {
    tile.columns = read.size;
    tile.pitch = row_stride;
  } else {
    // Whole sectors of the input, and whole periods.
    const int multiple =
        period ? std::lcm(staged_lanes, period) : std::max(kSectorBytes / width, 1);
    tile.columns =
        std::min<int64_t>(even_part(read.size, capacity / (tile.rows * step), multiple), read.size);
    const int drift = tile.staging == Staging::kDrifting ? row_stride % staged_lanes : 0;

    tile.pitch = round_up<int>((tile.columns - 1) * step + 1 + tile.overhang + staged_lanes - drift,
                               staged_lanes) -
                 staged_lanes + drift;
    // Lanes that write one packed run read from several rows at once: spread those over the banks.
    if (period && tile.pitch / staged_lanes % 2 == 0) tile.pitch += staged_lanes;
  }
  // Lanes read rows one group apart, which an odd number of vectors puts in different banks.
  tile.padded = tile.pitch % 2 == 0 && tile.rows > staged_lanes;

  // The slack is for lanes past the end of a packed run, which are read and dropped.
  const int64_t staged_rows = tile.rows + tile.halo;
  const int64_t shared_bytes = (staged_rows * tile.pitch + lanes * step * period) * width +
                               (staged_rows / staged_lanes + 3) * kVectorBytes;
  tile.read_tiles = ceil_div<int64_t>(read.size, tile.columns);
  tile.write_tiles = ceil_div<int64_t>(written, tile.rows);
  const int64_t tiles =
      int64_t{tile.read_tiles} * tile.write_tiles * (layout.numel() / (read.size * write.size));
  const int64_t run_length = write.size * (period ? tile.columns / period : 1);
  if (run_length < lanes || shared_bytes > kMaxSharedBytes) return std::nullopt;

  const int row_vectors =
      ceil_div<int>((tile.columns - 1) * step + 1 + tile.overhang, staged_lanes);
  const int threads = share_out(tile, lanes, row_vectors);
  return {{tile, {tiles, threads, static_cast<int>(shared_bytes)}}};
}

}  // namespace fastops::map
