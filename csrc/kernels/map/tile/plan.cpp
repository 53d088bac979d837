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
constexpr int kPackedWriteTileBytes = 12 * 1024;
constexpr int kPackedReadTileBytes = 8 * 1024;

// As for flat work, DRAM prefers smaller blocks, where a thread has the instructions to spare.
constexpr int kAlignedTileBytes = 12 * 1024;
constexpr int kAlignedColumnBytes = 128;

// DRAM serves shorter runs than this below its full rate.
constexpr int kRunBytes = 256;

// An axis of this many runs leaves little of its last tile empty.
constexpr int kLongAxisRuns = 8;

// A column shorter than this is never written by itself, if there is a choice.
constexpr int kMinColumnBytes = 64;
constexpr int kMinRaggedColumnBytes = 4 * kRunBytes;

// Longer runs of the output than this are worth a halo that makes them start on a sector, so that
// no two blocks write parts of one.
constexpr int kMinSectorRunBytes = 2 * kRunBytes;

// Rows that lie closer than this are read as one run, gaps and all.
constexpr int kMaxPackedRowBytes = kRunBytes / 2;

// A narrow tile's few threads must be enough for this many packed runs at once.
constexpr int kMinRunsAtOnce = 4;

// A warp writes 128-byte pieces of four columns, which shared memory serves without conflict.
constexpr int kSegmentChunks = 8;

// An axis of fewer tiles than this is cut as evenly as whole sectors allow.
constexpr int kFewTiles = 4;

// Neighbours along the read axis may share sectors. After this many tiles, the L2 has lost those.
constexpr int kMaxTilesApart = 512;

// Misaligned columns of up to this many bytes are packed, since their ends would be much of them.
constexpr int kMaxRaggedPackedBytes = 2 * kRunBytes;

// However long its packed columns are, a tile reads runs of this size.
constexpr int kMinPackedReadBytes = 96;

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

// Whether a write axis is long enough, and `next` would make it take the slow way to stage rows.
bool is_better_unshifted(const Problem& problem, int staged, const Axis& write, int next) {
  const Layout& layout = problem.layout;
  const int64_t bytes = write.size * problem.width[0];
  const int64_t jump = layout[next].stride[staged] - write.size * layout[0].stride[staged];
  return jump * problem.width[staged] % kVectorBytes != 0 &&
         bytes >= (bytes % kSectorBytes ? kMinRaggedColumnBytes : kAlignedColumnBytes);
}

// Short axes grow by the dimensions that continue them, the shorter one first.
Axes choose_axes(const Problem& problem, const TilePlan& tile, int read_dim) {
  const Layout& layout = problem.layout;
  const int staged = tile.staged;
  const int64_t step = layout[read_dim].stride[staged];
  const unsigned unstaged = ~problem.inputs_same_as(staged);
  Axes axes;
  auto& [read, write, period] = axes;
  read.take(layout, read_dim);
  write.take(layout, 0);
  for (int last_read = read_dim;;) {
    const int64_t read_bytes = read.size * step * problem.width[staged];
    const int64_t write_bytes = write.size * problem.width[0];
    const int next_write = problem.continues(unstaged, write.rank, write.size) ? write.rank : -1;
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
    const bool grows_write = next_write >= 0 && !(read.dims >> next_write & 1) &&
                             may_grow(write, write_bytes) &&
                             !is_better_unshifted(problem, staged, write, next_write);

    // The output goes on along the end of the read axis, so several columns make one run of it.
    const bool is_ragged = write_bytes % kVectorBytes != 0;
    const bool packs_ragged = is_ragged && read.rank == 1 && write.size <= kMaxTileThreads &&
                              write_bytes < kMaxRaggedPackedBytes;
    if (next_write == last_read && (write_bytes < kRunBytes || packs_ragged) &&
        read_bytes / layout[last_read].size < kRunBytes &&
        (!grows_read || read_bytes >= kRunBytes ||
         (write_bytes < kMinColumnBytes && read.size * write.size >= kMinPackedElements))) {
      period = read.size / layout[last_read].size;
      return axes;
    }
    // A dimension that continues both goes to a short read axis, since columns can be packed. A
    // column with partial sectors at its ends must be longer before it can do without.
    const bool is_long_write =
        write_bytes >= (write_bytes % kSectorBytes ? kMinRaggedColumnBytes : kRunBytes);
    const bool read_first = next_read == next_write ? read_bytes < kMinColumnBytes || is_long_write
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

// Whether a thread that writes packed runs of `rows` each can look its broadcast parameters up
// once.
bool params_repeat(const Problem& problem, int64_t rows, int64_t columns, int vec_size) {
  const auto moves_along_columns = [&](const Dim& dim) {
    return params_move(dim) && dim.stride[0] < rows * columns && dim.stride[0] * dim.size > rows;
  };
  return !problem.sides || (rows * columns >= rows + vec_size &&
                            std::ranges::none_of(problem.side_layout, moves_along_columns));
}

Staging choose_staging(const Problem& problem, const TilePlan& tile) {
  const Layout& layout = problem.layout;
  const int staged = tile.staged;
  const int vec_size = kVectorBytes / problem.width[staged];
  const int64_t row_stride = layout[0].stride[staged];
  if (problem.runs_aligned(staged, tile.read_dims | tile.packed_read, vec_size) &&
      tile.halo * row_stride % vec_size == 0) {
    return Staging::kAligned;
  }
  // A packed run's padding counts vectors from its first element.
  if (tile.packed_read && row_stride % 2 == 0) return Staging::kShifted;
  int64_t rows = 1;
  for (int d = 0; tile.write_dims >> d & 1; rows *= layout[d++].size) {
    if ((layout[d].stride[staged] - rows * row_stride) % vec_size != 0) return Staging::kShifted;
  }
  return Staging::kDrifting;
}

// For a write axis of `size`, whose columns are written one by one.
int choose_rows(int64_t size, int64_t target, int vec_size, int sector_rows) {
  const int segment_rows = kSegmentChunks * vec_size;
  // Cutting a short axis would leave partial sectors, or a tile that is mostly empty.
  const int64_t longest_whole =
      std::max<int64_t>(size % segment_rows ? 3 * segment_rows : 0, target * 3 / 2);
  if (size < longest_whole) return round_up<int64_t>(size, vec_size);
  return even_part(size, target, size < kFewTiles * target ? sector_rows : segment_rows);
}

// The fewest threads, up to `most`, that cover `count` items in the fewest iterations.
int threads_to_cover(int count, int most) { return ceil_div(count, ceil_div(count, most)); }

// Sets how the block's threads share the tile, and returns their number. A staged row has
// `row_vectors` vectors.
int share_out(TilePlan& tile, int vec_size, int row_vectors) {
  const int period = tile.packed_write_period;
  // A packed run needs as many threads as it takes vectors to make whole columns.
  const int cycle = period ? tile.rows / std::gcd(tile.rows, vec_size) : 0;
  const bool takes_few =
      (period || tile.packed_read) && kMinRunsAtOnce * cycle <= kNarrowTileThreads;
  const int threads = takes_few ? kNarrowTileThreads : kMaxTileThreads;
  tile.row_threads = threads_to_cover(row_vectors, threads);
  tile.write_threads = period ? std::max(threads / period / cycle, 1) * cycle
                              : threads_to_cover(tile.columns, threads / tile.segment);
  return threads;
}

}  // namespace

std::optional<std::pair<TilePlan, Grid>> plan_tile(const Problem& problem, int staged, int vec_size,
                                                   bool may_pack) {
  const Layout& layout = problem.layout;
  const int read_dim = layout.fastest_dim(staged);
  const int64_t step = layout[read_dim].stride[staged];
  if (read_dim == 0 || step > kMaxStagedStride || layout[0].stride[0] != 1) return std::nullopt;

  TilePlan tile{.staged = staged};
  const auto [read, write, best_period] = choose_axes(problem, tile, read_dim);
  const bool packs = may_pack && best_period &&
                     params_repeat(problem, write.size, read.size / best_period, vec_size);
  const int period = packs ? best_period : 0;
  if (period != best_period && write.size * problem.width[0] < kMinColumnBytes) return std::nullopt;
  const int width = problem.width[staged];
  const int staged_vec_size = kVectorBytes / width;
  const int64_t row_length = read.size * step;
  const int64_t row_stride = layout[0].stride[staged];

  tile.read_dims = read.dims;
  tile.write_dims = write.dims;
  tile.packed_write_period = period;
  tile.packed_read = !period && write.rank == 1 && row_stride * width < kMaxPackedRowBytes &&
                     row_stride > row_length - step && row_stride <= 2 * row_length;
  const int boundary = write.size * problem.width[0] > kMinSectorRunBytes && vec_size < kVectorBytes
                           ? std::max(vec_size, kSectorBytes / problem.width[0])
                           : vec_size;
  if (!period && !problem.runs_aligned(0, write.dims, boundary)) tile.halo = boundary;

  tile.staging = choose_staging(problem, tile);
  tile.overhang = tile.staging == Staging::kDrifting ? staged_vec_size - 1 : 0;

  const int64_t written = write.size + std::max(tile.halo - 1, 0);
  const bool is_plain =
      !period && !tile.packed_read && !tile.halo && width > 1 && tile.staging == Staging::kAligned;
  const int tile_bytes =
      period             ? std::max<int>(kPackedWriteTileBytes, write.size * kMinPackedReadBytes)
      : tile.packed_read ? kPackedReadTileBytes
      : is_plain         ? kAlignedTileBytes
                         : kTileBytes;
  const int capacity = tile_bytes / width;
  if (period) {
    tile.rows = write.size;
  } else {
    const int run =
        (is_plain ? kAlignedColumnBytes : kRunBytes) / std::max(width, problem.width[0]);
    const int64_t staged_row =
        tile.packed_read ? row_stride : round_up<int64_t>(row_length, staged_vec_size);
    const int sector_rows = std::max({staged_vec_size, boundary, kSectorBytes / problem.width[0]});
    tile.rows =
        choose_rows(written, std::max<int64_t>(run, capacity / staged_row), vec_size, sector_rows);
    tile.segment = threads_to_cover(tile.rows / vec_size, kSegmentChunks);
  }

  if (tile.packed_read) {
    tile.columns = read.size;
    tile.pitch = row_stride;
  } else {
    // Whole sectors of the input, and whole periods.
    const int multiple =
        period ? std::lcm(staged_vec_size, period) : std::max(kSectorBytes / width, 1);
    tile.columns =
        std::min<int64_t>(even_part(read.size, capacity / (tile.rows * step), multiple), read.size);
    const int drift = tile.staging == Staging::kDrifting ? row_stride % staged_vec_size : 0;

    tile.pitch =
        round_up<int>((tile.columns - 1) * step + 1 + tile.overhang + staged_vec_size - drift,
                      staged_vec_size) -
        staged_vec_size + drift;
    // Lanes that write one packed run read from several rows at once: spread those over the banks.
    if (period && tile.pitch / staged_vec_size % 2 == 0) tile.pitch += staged_vec_size;
  }
  // Lanes read rows one group apart, which an odd number of vectors puts in different banks.
  tile.padded = tile.pitch % 2 == 0 && tile.rows > staged_vec_size;

  // The slack is for elements past the end of a packed run, which are read and dropped.
  const int64_t staged_rows = tile.rows + tile.halo;
  const int64_t shared_bytes = (staged_rows * tile.pitch + vec_size * step * period) * width +
                               (staged_rows / staged_vec_size + 3) * kVectorBytes;
  tile.read_tiles = ceil_div<int64_t>(read.size, tile.columns);
  tile.write_tiles = ceil_div<int64_t>(written, tile.rows);
  tile.reads_first = tile.write_tiles > std::max(kMaxTilesApart, tile.read_tiles);
  const int64_t tiles =
      int64_t{tile.read_tiles} * tile.write_tiles * (layout.numel() / (read.size * write.size));
  const int64_t run_length = write.size * (period ? tile.columns / period : 1);
  if (run_length < vec_size || shared_bytes > kMaxSharedBytes) return std::nullopt;

  const int row_vectors =
      ceil_div<int>((tile.columns - 1) * step + 1 + tile.overhang, staged_vec_size);
  const int threads = share_out(tile, vec_size, row_vectors);
  return {{tile, {tiles, threads, static_cast<int>(shared_bytes)}}};
}

}  // namespace fastops::map
