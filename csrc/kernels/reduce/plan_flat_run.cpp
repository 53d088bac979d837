// Plans the kernels that read the input as one flat run: warp_rows, short_rows and slabs.
#include <algorithm>

#include "kernels/reduce/pass.h"

namespace fastops::reduce {
namespace {

// The distance between rows, if they are evenly spaced and no gap spares a sector from being read.
// They may overlap.
std::optional<int64_t> even_pitch(const Input& input) {
  const Layout& layout = input.layout;
  const int64_t pitch = layout.rank() > 1 ? layout[1].stride[kIn] : layout[0].size;
  if (layout[0].stride[kIn] != 1 || pitch == 0 ||
      (pitch - layout[0].size) * input.width >= kSectorBytes) {
    return std::nullopt;
  }
  for (int d = 2; d < layout.rank(); ++d) {
    if (layout[d].stride[kIn] != layout[d - 1].stride[kIn] * layout[d - 1].size)
      return std::nullopt;
  }
  return pitch;
}

void size_staged_tiles(Pass& pass, const Input& input, int64_t pitch, int64_t slabs_per_tile) {
  const int64_t slab_size = pass.reduced.numel() * std::max(pass.inner.size, pitch);
  pass.grid.tiles = ceil_div(pass.kept.numel(), slabs_per_tile);
  // A misaligned tile reaches into one more vector.
  pass.grid.shared_bytes =
      round_up<int64_t>(slabs_per_tile * slab_size * input.width, kVectorBytes) + kVectorBytes;
}

std::optional<Pass> plan_warp_rows(const Input& input) {
  Pass pass = start_pass(input);
  const int64_t vectors = pass.inner.size / pass.vec_size, rows = pass.kept.numel();
  if (vectors < kBatch || vectors > kFlatRun.max_warp_row_vectors || rows > kMaxCount ||
      floor_power_of_two(vectors) * pass.vec_size != pass.inner.size ||
      !input.has_whole_vectors()) {
    return std::nullopt;
  }
  pass.kernel = WarpRowsPlan{static_cast<int>(vectors)};
  pass.grid = {ceil_div<int64_t>(rows * vectors, kFlatRun.threads * kBatch), kFlatRun.threads};
  return pass;
}

std::optional<Pass> plan_short_rows(const Input& input, int pitch) {
  const int vec_size = kVectorBytes / input.width;
  const int64_t length = input.layout[0].size, rows = input.layout.numel() / length;
  const int64_t bytes = std::max<int64_t>(length, pitch) * input.width;
  const bool whole_vectors = input.has_whole_vectors();
  if (bytes > (whole_vectors ? kFlatRun.max_aligned_row_bytes : kFlatRun.max_row_bytes) ||
      rows > kMaxCount ||
      (bytes > kFlatRun.tiny_row_bytes && rows < kFlatRun.min_rows_per_sm * input.sm_count)) {
    return std::nullopt;
  }

  Pass pass = start_pass(input);
  pass.vec_size = whole_vectors ? vec_size : 1;
  const int tile_bytes =
      bytes <= kFlatRun.tiny_row_bytes / 2 ? kFlatRun.tiny_row_tile_bytes : kFlatRun.row_tile_bytes;
  const int64_t most = std::min(tile_bytes / bytes, ceil_div<int64_t>(rows, input.sm_count));
  // A tile's rows should keep the threads busy for a whole number of iterations.
  pass.grid.threads = most >= kBatch * kThreads ? kThreads : kFlatRun.threads;
  const int unit = most >= kBatch * pass.grid.threads ? kBatch * pass.grid.threads
                   : most >= pass.grid.threads        ? pass.grid.threads
                                                      : kWarpSize;
  const int rows_per_tile = std::max<int64_t>((most + unit / 4) / unit, 1) * unit;
  size_staged_tiles(pass, input, pitch, rows_per_tile);
  pass.kernel = ShortRowsPlan{pitch, rows_per_tile,
                              pass.kept.rank() == 1 && rows_per_tile >= kBatch * pass.grid.threads};
  return pass;
}

// For (outer, reduced, inner) with slabs (reduced, inner) too small for a thread to walk.
std::optional<Pass> plan_slabs(const Input& input, int pitch) {
  const int vec_size = kVectorBytes / input.width;
  const int64_t width = input.layout[0].size, terms = input.layout[1].size;
  const int64_t slab_bytes = terms * std::max<int64_t>(width, pitch) * input.width;
  if (slab_bytes > kFlatRun.slab_tile_bytes) return std::nullopt;
  // Columns of whole vectors need no staging if a warp's batch reads whole lines.
  const bool whole_vectors = input.has_whole_vectors();
  if (whole_vectors && (width >= kVectorsPerLine / 2 * vec_size || terms <= kBatch)) {
    return std::nullopt;
  }

  Pass pass = start_pass(input);
  const int64_t slabs = pass.kept.numel();
  if (slabs > kMaxCount) return std::nullopt;
  pass.vec_size = 1;

  const int slabs_per_tile =
      std::min(kFlatRun.slab_tile_bytes / slab_bytes, ceil_div<int64_t>(slabs, input.sm_count));
  size_staged_tiles(pass, input, pitch, slabs_per_tile);
  const int across = floor_power_of_two(
      std::clamp<int64_t>(std::min(kThreads / (slabs_per_tile * width), terms), 1, kWarpSize));
  pass.kernel = SlabsPlan{pitch, slabs_per_tile, across};
  return pass;
}

}  // namespace

std::optional<Pass> plan_flat_run(const Input& input) {
  const std::optional<int64_t> pitch = even_pitch(input);
  if (input.has_mask || !pitch || *pitch > kFlatRun.slab_tile_bytes) return std::nullopt;
  const unsigned reduced = reduced_dims(input.layout);
  if (reduced == 0b10) return plan_slabs(input, *pitch);
  if (reduced != 0b01) return std::nullopt;
  if (*pitch == input.layout[0].size &&
      input.overrides.prefers(Kernel::kWarpRows, Kernel::kShortRows, true)) {
    if (const auto pass = plan_warp_rows(input)) return pass;
  }
  return plan_short_rows(input, *pitch);
}

}  // namespace fastops::reduce
