#include "kernels/map/plan.h"

#include <algorithm>
#include <optional>
#include <sstream>

namespace fastops::map {
namespace {

// With two vectors per thread this is 4 KiB per block, the fastest size for flat work.
constexpr int kFlatThreads = 128;

// Eight tiles of this size fit in an SM, which keeps enough loads in flight across the barriers.
constexpr int kTileBytes = 16 * 1024;

// DRAM serves shorter runs than this below its full rate.
constexpr int kRunBytes = 256;
constexpr int kMaxRunElements = 128;  // Keeps a tile of bytes square.

// Staging an input with wider gaps than this would fill the tile with elements nobody needs.
constexpr int kMaxStagedStride = 4;

int misalignment(const Problem& problem, int operand, int lanes) {
  return reinterpret_cast<uintptr_t>(problem.data[operand]) / problem.width[operand] % lanes;
}

// Whether every row along `row_dims` starts on a vector boundary.
bool rows_aligned(const Problem& problem, int operand, unsigned row_dims, int lanes) {
  for (int d = 0; d < problem.layout.rank(); ++d) {
    if (!(row_dims >> d & 1) && problem.layout[d].stride[operand] % lanes != 0) return false;
  }
  return misalignment(problem, operand, lanes) == 0;
}

bool is_flat(const Problem& problem) {
  const Dim& dim = problem.layout[0];
  if (problem.layout.rank() > 1) return false;
  return dim.size == 1 ||
         (dim.stride[0] == 1 && *std::max_element(dim.stride, dim.stride + kMaxOperands) == 1);
}

bool has_dense_output(const Layout& layout) { return layout.extent(0) == layout.numel(); }

Plan plan_flat(const Problem& problem, int lanes, int threads) {
  Plan plan{Kernel::kFlat, {}, lanes};
  plan.head = misalignment(problem, 0, lanes);
  for (int k = 1; k < problem.operands; ++k) {
    plan.shifted |= problem.layout[0].stride[k] && misalignment(problem, k, lanes) != plan.head;
  }
  const int64_t tile_size = int64_t{threads} * kFlatUnroll * lanes;
  plan.grid = {ceil_div(problem.layout[0].size + plan.head, tile_size), threads};
  plan.shares_mask_words = plan.head != 0;
  return plan;
}

std::optional<Plan> plan_rows(const Problem& problem, int lanes) {
  const Layout& layout = problem.layout;
  const int64_t length = layout[0].size;
  if (layout[0].stride[0] != 1 || length < lanes) return std::nullopt;

  Plan plan{Kernel::kRows, {}, lanes};
  int64_t chunks = ceil_div<int64_t>(layout.numel(), lanes);
  if (!has_dense_output(layout) || misalignment(problem, 0, lanes) != 0) {
    const bool aligned = rows_aligned(problem, 0, 1, lanes);
    // Short misaligned rows have hardly a whole vector to store.
    if (!aligned && length < 4 * lanes) return std::nullopt;
    plan.row_chunks = ceil_div<int64_t>(length + (aligned ? 0 : lanes - 1), lanes);
    plan.shares_mask_words = true;
    chunks = plan.row_chunks * (layout.numel() / length);
  }
  plan.grid = {ceil_div<int64_t>(chunks, kRowsThreads * kRowsUnroll), kRowsThreads};
  return plan;
}

Plan plan_strided(const Problem& problem) {
  const int64_t tiles = ceil_div<int64_t>(problem.layout.numel(), kStridedThreads * kStridedUnroll);
  return {Kernel::kStrided, {tiles, kStridedThreads}, 1};
}

// One side of a tile: dimensions that follow each other in one operand's memory.
struct Axis {
  unsigned dims;
  int64_t size;
  int rank = 1;

  Axis(const Layout& layout, int d) : dims(1u << d), size(layout[d].size) {}

  bool take(const Layout& layout, int d) {
    if (rank == kMaxAxisRank || size * layout[d].size > kMaxCount) return false;
    dims |= 1u << d;
    size *= layout[d].size;
    ++rank;
    return true;
  }
};

// The dimension along which an operand moves least, not counting broadcasts.
int fastest_dim(const Layout& layout, int operand) {
  int fastest = 0;
  for (int d = 1; d < layout.rank(); ++d) {
    const int64_t stride = layout[d].stride[operand];
    if (stride != 0 && stride < layout[fastest].stride[operand]) fastest = d;
  }
  return fastest;
}

// Whether a step of one along `d` is `count` steps along the output's rows, for all but the staged
// operand.
bool continues_rows(const Problem& problem, int d, int64_t count) {
  for (int k = 0; k < problem.operands; ++k) {
    const Layout& layout = problem.layout;
    if (k != kStaged && layout[d].stride[k] != count * layout[0].stride[k]) return false;
  }
  return true;
}

// Cuts `size` into equal parts near `target`, so that the last tile is not mostly empty.
int even_part(int64_t size, int target, int multiple) {
  const int64_t parts = ceil_div<int64_t>(size, std::max(target / multiple, 1) * multiple);
  return round_up<int64_t>(ceil_div(size, parts), multiple);
}

std::optional<Plan> plan_tile(const Problem& problem, int lanes) {
  const Layout& layout = problem.layout;
  const int read_dim = fastest_dim(layout, kStaged);
  const int64_t step = layout[read_dim].stride[kStaged];
  if (read_dim == 0 || step > kMaxStagedStride || layout[0].stride[0] != 1 ||
      layout[read_dim].size > kMaxCount)
    return std::nullopt;

  const int width = problem.width[kStaged];
  const int staged_lanes = kVectorBytes / width;
  const int64_t row_stride = layout[0].stride[kStaged];

  // Short axes grow by the dimensions that continue them. Rows of the staged input must drift
  // evenly, which a write axis of several dimensions guarantees only if they do not drift at all.
  Axis read(layout, read_dim), write(layout, 0);
  for (bool grew = true; grew;) {
    grew = false;
    for (int d = 1; d < layout.rank(); ++d) {
      if ((read.dims | write.dims) >> d & 1) continue;
      const int64_t stride = layout[d].stride[kStaged];
      const bool extends_read =
          stride == read.size * step && read.size * step * width < 4 * kRunBytes;
      const bool extends_write = continues_rows(problem, d, write.size) &&
                                 write.size * problem.width[0] < 4 * kRunBytes &&
                                 (stride - write.size * row_stride) % staged_lanes == 0;
      if (extends_read && (!extends_write || read.size <= write.size)) {
        grew |= read.take(layout, d);
      } else if (extends_write) {
        grew |= write.take(layout, d);
      }
    }
  }

  Tile tile{read.dims, write.dims};
  tile.packed_read = write.rank == 1 && row_stride * width < kRunBytes &&
                     row_stride <= 2 * read.size * step && row_stride >= read.size * step;
  tile.packed_write = !tile.packed_read && read.rank == 1 &&
                      write.size * problem.width[0] < kRunBytes &&
                      continues_rows(problem, read_dim, write.size);
  if (!tile.packed_write && !rows_aligned(problem, 0, write.dims, lanes)) tile.halo = lanes;

  const bool read_aligned =
      rows_aligned(problem, kStaged, read.dims | tile.packed_read, staged_lanes);
  const int capacity = kTileBytes / width;
  const int segment = kSegmentChunks * lanes;
  if (tile.packed_read) {
    tile.read_size = read.size;
    tile.write_size = even_part(write.size + tile.halo, capacity / row_stride, segment);
    tile.pitch = row_stride;
  } else {
    if (tile.packed_write) {
      tile.write_size = write.size;
    } else {
      const int64_t wanted = std::max<int64_t>(
          std::min(kRunBytes / std::max(width, problem.width[0]), kMaxRunElements),
          capacity / (read.size * step + staged_lanes));
      tile.write_size = even_part(write.size + std::max(tile.halo - 1, 0), wanted, segment);
    }
    const int rows = std::min<int64_t>(tile.write_size, write.size);
    tile.read_size = even_part(read.size, capacity / (rows * step), staged_lanes);
    tile.pitch = tile.read_size * step + (read_aligned ? 0 : staged_lanes);
    // Lanes that write one packed run read from several rows at once: spread those over the banks.
    if (tile.packed_write && tile.pitch / staged_lanes % 2 == 0) tile.pitch += staged_lanes;
    tile.row_drift = row_stride % staged_lanes;
  }
  // Lanes read rows one group apart, which an odd number of vectors puts in different banks. A
  // packed run can be padded only if its groups start on vector boundaries.
  tile.padded = tile.pitch % 2 == 0 && (!tile.packed_read || (read_aligned && !tile.halo));

  const int64_t rows = std::min<int64_t>(tile.write_size, write.size) + tile.halo;
  const int64_t shared_bytes =
      rows * tile.pitch * width + (ceil_div<int64_t>(rows, staged_lanes) + 2) * kVectorBytes;
  const int64_t tiles =
      ceil_div<int64_t>(read.size, tile.read_size) *
      ceil_div<int64_t>(write.size + std::max(tile.halo - 1, 0), tile.write_size) *
      (layout.numel() / (read.size * write.size));
  // Tiles that small axes leave nearly empty do worse than plain gathering.
  const bool worthwhile = layout.numel() / tiles >= 2 * kTileThreads || tiles == 1;
  if (!worthwhile || tiles > kMaxCount || shared_bytes > 48 * 1024) return std::nullopt;

  Plan plan{Kernel::kTile, {tiles, kTileThreads, static_cast<int>(shared_bytes)}, lanes};
  plan.tile = tile;
  plan.shares_mask_words = true;
  return plan;
}

}  // namespace

void widen_elements(Problem& problem) {
  Layout& layout = problem.layout;
  if (layout.rank() == 1 || layout[0].stride[0] != 1 || layout[0].stride[1] != 1) return;
  int factor = kVectorBytes / problem.width[0];
  while (layout[0].size % factor != 0 || !rows_aligned(problem, 0, 1, factor) ||
         !rows_aligned(problem, 1, 1, factor))
    factor /= 2;
  layout[0].size /= factor;
  for (int k = 0; k < 2; ++k) {
    problem.width[k] *= factor;
    for (int d = 1; d < layout.rank(); ++d) layout[d].stride[k] /= factor;
  }
  layout.simplify();
}

bool can_plan(const Problem& problem) {
  const int64_t length = problem.layout[0].size;
  return is_flat(problem) || (length <= kMaxCount && problem.layout.numel() / length <= kMaxCount);
}

Plan make_plan(const Problem& problem, int flat_threads) {
  const int lanes =
      kVectorBytes / *std::max_element(problem.width, problem.width + problem.operands);
  if (is_flat(problem))
    return plan_flat(problem, lanes, flat_threads ? flat_threads : kFlatThreads);
  if (const auto plan = plan_tile(problem, lanes)) return *plan;
  if (const auto plan = plan_rows(problem, lanes)) return *plan;
  return plan_strided(problem);
}

const char* kernel_name(const Plan& plan) {
  switch (plan.kernel) {
    case Kernel::kFlat: return "flat";
    case Kernel::kRows: return "rows";
    case Kernel::kStrided: return "strided";
    default: return plan.tile.packed_read || plan.tile.packed_write ? "narrow_tile" : "tile";
  }
}

std::string describe(const Problem& problem, const Plan& plan) {
  std::ostringstream text;
  text << "shape=";
  for (int d = problem.layout.rank() - 1; d >= 0; --d)
    text << problem.layout[d].size << (d ? "x" : "");
  text << " lanes=" << plan.lanes;
  if (plan.kernel == Kernel::kFlat) text << " head=" << plan.head << " shifted=" << plan.shifted;
  if (plan.kernel == Kernel::kRows) text << " row_chunks=" << plan.row_chunks;
  if (plan.kernel == Kernel::kTile) {
    text << " tile=" << plan.tile.read_size << "x" << plan.tile.write_size
         << " halo=" << plan.tile.halo << " shared_bytes=" << plan.grid.shared_bytes;
  }
  return text.str();
}

}  // namespace fastops::map
