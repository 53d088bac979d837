#include "kernels/reduce/plan_pass.h"

#include <algorithm>
#include <numeric>

namespace fastops::reduce {
namespace {

constexpr int kDirectThreads = 128;

// Eight tiles of this size fit in an SM, which keeps enough loads in flight across the barrier.
constexpr int kSlabTileBytes = 16 * 1024;

// Short rows: a thread's set-up is most of its work, so there are few threads and few spare ones.
constexpr int kShortRowThreads = 128;

// Small tiles leave less to do after the last load, but tiny rows need more to share the set-up.
constexpr int kShortRowTileBytes = 8 * 1024;
constexpr int kTinyRowTileBytes = 16 * 1024;

constexpr int kWarpRowThreads = 128;
constexpr int kMaxWarpRowVectors = 16;

// Below these, setting a thread up for a row, and reading its edges, cost more than staging it.
constexpr int kStagedRowBytes = 520;
constexpr int kStagedAlignedRowBytes = 256;

// With fewer rows per SM than this, one thread for each would walk long rows on an idle GPU.
constexpr int kMinStagedRowsPerSm = 64;
constexpr int kTinyRowBytes = 32;

// Rows: with so little work per thread, the last wave of blocks is too short to matter.
constexpr int kRowBatches = 4;

// Rows: threads that fill an SM well enough when the whole problem is a single wave.
constexpr int kBusyThreads = 256;

// Rows: a thread waits for each segment in turn, so a small call should give it no more.
constexpr int kMaxSmallCallSegments = 2;

// Rows: fewer neighbouring threads would read less than 64 bytes at a time.
constexpr int kMinRowThreads = 4;

// Rows: a misaligned one of up to this many elements is mostly edges.
constexpr int kMaxEdgyRowElements = 12;

// A second pass costs about as much as this many batches in turn.
constexpr int kSecondPassBatches = 4;

// Bounds the rounding error of a running sum.
constexpr int kMaxBatches = 64;

// Columns: threads across the rows, unless rows are few or blocks would be.
constexpr int kColumnDepth = 8;
constexpr int kAlignedColumnDepth = 16;
constexpr int kMinColumnVectors = kLineBytes / kVectorBytes;

// Columns: among this many blocks, a nearly empty one does not matter.
constexpr int kManyColumnBlocks = 16;

// Columns: one thread adds up this many others' sums faster than the block could share them out.
constexpr int kMaxCollectedRows = 16;

// Between one wave of long blocks and this many, the last wave runs on a mostly idle GPU.
constexpr int kSmoothWaves = 8;

bool is_expanded(const Layout& layout) { return layout[layout.rank() - 1].stride[kIn] == 0; }

// Whether runs of the `inner_rank` fastest dimensions each start a cache line, and none repeats.
bool starts_own_lines(const Input& input, int inner_rank) {
  return !is_expanded(input.layout) && !input.has_mask &&
         starts_aligned(input, kLineBytes / input.width, inner_rank);
}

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

// The caller sets the kernel and the number of tiles.
Pass start_pass(const Input& input, bool has_inner_dim = true) {
  const Layout& layout = input.layout;
  const unsigned reduced = reduced_dims(layout);
  const unsigned outer = has_inner_dim ? ~1u : ~0u;
  return {.grid = {0, kThreads},
          .lanes = has_inner_dim ? lanes_of(layout, input.width) : 1,
          .inner = has_inner_dim ? layout[0] : Dim{1, {}},
          .kept = layout.select(~reduced & outer),
          .reduced = layout.select(reduced & outer),
          .extent = layout.extent(kIn)};
}

int64_t wave_of(const Input& input) {
  return int64_t{blocks_per_sm(input.has_mask)} * input.sm_count;
}

// Into how many shares to cut the work of `blocks` blocks, whose threads each load `batches` times:
// enough for one full wave, or else for many.
int64_t choose_splits(const Input& input, int64_t blocks, int64_t batches) {
  if (!input.may_split || batches <= kSecondPassBatches) return 1;
  const int64_t wave = wave_of(input);
  if (blocks <= wave) {
    const int64_t one_wave = std::min(wave / blocks, batches);
    if (ceil_div(batches, one_wave) <= kMaxBatches) return one_wave;
  }
  const int64_t many_waves =
      std::min(ceil_div(kSmoothWaves * wave, blocks), batches / (2 * kSecondPassBatches));
  return std::max(many_waves, ceil_div<int64_t>(batches, kMaxBatches));
}

// Divides `steps` among at most `splits` blocks, in multiples of what one takes at a time.
void split(Pass& pass, int64_t steps, int64_t splits, int64_t multiple) {
  pass.share = round_up(ceil_div(steps, std::max<int64_t>(splits, 1)), multiple);
  pass.splits = ceil_div(steps, pass.share);
}

std::optional<Pass> plan_direct(const Input& input, int threads) {
  Pass pass = start_pass(input, /*has_inner_dim=*/false);
  const bool is_simple = pass.reduced.rank() <= 1 && pass.kept.rank() <= kDirectMaxRank;
  if (!is_simple || pass.reduced.numel() > kDirectMaxTerms ||
      std::max({pass.extent, input.layout.extent(kMask), input.layout.extent(kOut)}) > kMaxCount) {
    return std::nullopt;
  }
  // Neighbouring threads should store together, unless they would then load far apart.
  if (pass.kept.rank() > 1 &&
      (is_expanded(pass.kept) || pass.kept[0].stride[kIn] * pass.kept[0].stride[kOut] == 1)) {
    pass.kept.simplify(kOut);
  }
  pass.kernel = DirectPlan{pass.reduced.numel() <= kBatch ? kBatch : kDirectMaxTerms};
  pass.grid = {ceil_div<int64_t>(pass.kept.numel(), threads), threads};
  return pass;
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
  const int64_t vectors = pass.inner.size / pass.lanes, rows = pass.kept.numel();
  if (vectors < kBatch || vectors > kMaxWarpRowVectors || rows > kMaxCount ||
      floor_power_of_two(vectors) * pass.lanes != pass.inner.size ||
      !starts_aligned(input, pass.lanes, 1)) {
    return std::nullopt;
  }
  pass.kernel = WarpRowsPlan{static_cast<int>(vectors)};
  pass.grid = {ceil_div<int64_t>(rows * vectors, kWarpRowThreads * kBatch), kWarpRowThreads};
  return pass;
}

std::optional<Pass> plan_short_rows(const Input& input, int pitch) {
  const int lanes = kVectorBytes / input.width;
  const int64_t length = input.layout[0].size, rows = input.layout.numel() / length;
  const int64_t bytes = std::max<int64_t>(length, pitch) * input.width;
  const bool whole_vectors = length % lanes == 0 && starts_aligned(input, lanes, 1);
  if (bytes > (whole_vectors ? kStagedAlignedRowBytes : kStagedRowBytes) || rows > kMaxCount ||
      (bytes > kTinyRowBytes && rows < kMinStagedRowsPerSm * input.sm_count)) {
    return std::nullopt;
  }
  // Misaligned rows of whole vectors would all start in a few banks.
  if (!whole_vectors && pitch * input.width % (2 * kVectorBytes) == 0) return std::nullopt;

  Pass pass = start_pass(input);
  pass.lanes = whole_vectors ? lanes : 1;
  const int tile_bytes = bytes <= kTinyRowBytes / 2 ? kTinyRowTileBytes : kShortRowTileBytes;
  const int64_t most = std::min(tile_bytes / bytes, ceil_div<int64_t>(rows, input.sm_count));
  // A tile's rows should keep the threads busy for a whole number of rounds.
  pass.grid.threads = most >= kBatch * kThreads ? kThreads : kShortRowThreads;
  const int round = most >= kBatch * pass.grid.threads ? kBatch * pass.grid.threads
                    : most >= pass.grid.threads        ? pass.grid.threads
                                                       : kWarpSize;
  const int rows_per_tile = std::max<int64_t>((most + round / 4) / round, 1) * round;
  size_staged_tiles(pass, input, pitch, rows_per_tile);
  pass.kernel = ShortRowsPlan{pitch, rows_per_tile,
                              pass.kept.rank() == 1 && rows_per_tile >= kBatch * pass.grid.threads};
  return pass;
}

// For (outer, reduced, inner) with slabs (reduced, inner) too small for a thread to walk.
std::optional<Pass> plan_slabs(const Input& input, int pitch) {
  const int lanes = kVectorBytes / input.width;
  const int64_t width = input.layout[0].size, terms = input.layout[1].size;
  const int64_t slab_bytes = terms * std::max<int64_t>(width, pitch) * input.width;
  if (slab_bytes > kSlabTileBytes) return std::nullopt;
  // Columns of whole vectors need no staging if a warp's batch reads whole lines.
  const bool whole_vectors = width % lanes == 0 && starts_aligned(input, lanes, 1);
  if (whole_vectors && (width >= kMinColumnVectors / 2 * lanes || terms <= kBatch)) {
    return std::nullopt;
  }

  Pass pass = start_pass(input);
  const int64_t slabs = pass.kept.numel();
  if (slabs > kMaxCount) return std::nullopt;
  pass.lanes = 1;

  const int slabs_per_tile =
      std::min(kSlabTileBytes / slab_bytes, ceil_div<int64_t>(slabs, input.sm_count));
  size_staged_tiles(pass, input, pitch, slabs_per_tile);
  const int across = floor_power_of_two(
      std::clamp<int64_t>(std::min(kThreads / (slabs_per_tile * width), terms), 1, kWarpSize));
  pass.kernel = SlabsPlan{pitch, slabs_per_tile, across};
  return pass;
}

// These kernels read the input as one flat run.
std::optional<Pass> plan_flat_run(const Input& input) {
  const std::optional<int64_t> pitch = even_pitch(input);
  if (input.has_mask || !pitch || *pitch > kSlabTileBytes) return std::nullopt;
  switch (reduced_dims(input.layout)) {
    case 1:
      if (*pitch == input.layout[0].size) {
        if (const auto pass = plan_warp_rows(input)) return pass;
      }
      return plan_short_rows(input, *pitch);
    case 2: return plan_slabs(input, *pitch);
    default: return std::nullopt;
  }
}

Pass plan_rows(const Input& input) {
  Pass pass = start_pass(input);
  RowsPlan& plan = pass.kernel.emplace<RowsPlan>();
  plan.aligned = starts_aligned(input, pass.lanes, 1) && pass.inner.size % pass.lanes == 0;
  plan.vectors = std::max<int64_t>(pass.inner.size / pass.lanes, 1);
  const int64_t outputs = pass.kept.numel();
  const int64_t segments = pass.reduced.numel();
  const int64_t vectors = segments * plan.vectors;

  // A small problem gives each thread less, to use more of the GPU.
  const int64_t per_thread = std::clamp<int64_t>(
      outputs * vectors / (input.sm_count * kBusyThreads), 1, kBatch * kRowBatches);
  const auto threads_for = [&](int64_t count) {
    return std::min<int64_t>(ceil_power_of_two(ceil_div(count, per_thread + per_thread / 4)),
                             kThreads);
  };
  const int64_t fewest = std::clamp<int64_t>(plan.vectors / (kBatch - 1),
                                             std::min<int64_t>(plan.vectors, 2), kMinRowThreads);
  plan.along = std::max(threads_for(plan.vectors), floor_power_of_two(fewest));
  plan.across =
      std::clamp<int64_t>(threads_for(vectors) / plan.along, 1, floor_power_of_two(segments));

  plan.has_long_batches =
      pass.lanes == 1 || (plan.along >= kMinColumnVectors && starts_own_lines(input, 1));

  const int64_t batches = ceil_div<int64_t>(vectors, plan.along * plan.across * kBatch);
  const int64_t splits = choose_splits(input, outputs, batches);
  // Segments are cut into stretches only where there are too few to share out whole.
  const int64_t stretches =
      segments >= splits * plan.across ? 1 : ceil_div(splits * plan.across, segments);
  plan.stretch_vectors = round_up<int64_t>(ceil_div(plan.vectors, stretches), plan.along);
  split(pass, segments * ceil_div<int64_t>(plan.vectors, plan.stretch_vectors), splits,
        plan.across);
  pass.grid.tiles = ceil_div<int64_t>(outputs * pass.splits, kThreads / (plan.along * plan.across));
  pass.grid.shared_bytes = kThreads / kWarpSize * input.sum_width;
  return pass;
}

// Narrow rows that follow each other are read `fold` at a time, which makes them whole vectors.
int fold_for(const Pass& pass) {
  const int64_t width = pass.inner.size;
  if (pass.lanes == 1 || pass.reduced.rank() != 1 || pass.reduced[0].stride[kIn] != width) return 1;
  const int fold = pass.lanes / std::gcd<int64_t>(width, pass.lanes);
  const bool fills_block = pass.reduced[0].size * width >= kThreads * pass.lanes;
  return fold * width <= kThreads * pass.lanes / 2 && fills_block ? fold : 1;
}

// How many of the `items` vectors of outputs a block takes, which leaves the rest of its threads to
// go across the `rows`.
int column_block_width(const Input& input, const ColumnsPlan& plan, int64_t items, int64_t rows) {
  const int64_t deepest = floor_power_of_two(std::clamp<int64_t>(rows / kBatch, 1, kThreads));
  const bool rows_are_next = reduced_dims(input.layout) & 3;
  const bool is_narrow =
      plan.vectors < kThreads / kColumnDepth && plan.vectors * deepest >= kThreads && rows_are_next;
  if (plan.fold > 1 || (is_narrow && input.may_split)) return plan.vectors;

  const int64_t wave = wave_of(input);
  int width = kThreads / std::clamp<int64_t>(deepest / 2, 1,
                                             plan.aligned ? kAlignedColumnDepth : kColumnDepth);
  const auto blocks = [&] { return ceil_div<int64_t>(items, width); };

  // Narrower blocks fill the GPU with no second pass, if that is all it takes.
  const int narrowest = std::max<int>(input.may_split ? kMinColumnVectors : 1, kThreads / deepest);
  const bool is_short =
      !input.may_split || items * rows <= wave * kThreads * kBatch * kSecondPassBatches;
  while (width > narrowest && 2 * blocks() <= wave && (is_short || 4 * blocks() > wave)) width /= 2;

  // Wider blocks fit in one wave.
  if (rows > kThreads / width * kBatch && items <= wave * kThreads) {
    while (blocks() > wave) width *= 2;
  }

  // With few blocks to a row, the last must not be mostly empty.
  if (width == plan.vectors || blocks() > kManyColumnBlocks) return width;
  return ceil_div(items, std::max((items + width / 2) / width, ceil_div<int64_t>(items, kThreads)));
}

// If the fastest dimension is reduced, `lanes` must be 1: each output is then a column by itself.
Pass plan_columns(const Input& input, int lanes) {
  Pass pass = start_pass(input, /*has_inner_dim=*/input.layout[0].stride[kOut] != 0);
  ColumnsPlan& plan = pass.kernel.emplace<ColumnsPlan>();
  pass.lanes = lanes;
  if (!input.has_mask && (input.may_split || pass.inner.size < pass.lanes)) {
    plan.fold = fold_for(pass);
    plan.leftover = pass.reduced.numel() % plan.fold * pass.inner.size;
  }
  plan.aligned = plan.fold > 1
                     ? starts_aligned(input, pass.lanes, 2)
                     : starts_aligned(input, pass.lanes, 1) && pass.inner.size % pass.lanes == 0;
  // Shifted loads are slow near the ends of a tensor, and an expanded one may be mostly ends.
  if (!plan.aligned && is_expanded(input.layout) && plan.fold == 1) pass.lanes = 1;
  // A long walk down half-empty vectors costs more than setting up a thread for each column.
  // So does one down short rows that overlap.
  const bool rows_overlap = pass.inner.size < pass.lanes && pass.reduced.rank() > 0 &&
                            pass.reduced[0].stride[kIn] < pass.inner.size;
  if (input.may_split && plan.fold == 1 && (2 * pass.inner.size <= pass.lanes || rows_overlap) &&
      pass.reduced.numel() >= kLongBatch && pass.kept.numel() * pass.inner.size <= kMaxCount) {
    pass.lanes = 1;
  }

  plan.vectors = ceil_div<int64_t>(pass.inner.size * plan.fold, pass.lanes);
  const int64_t rows = pass.reduced.numel() / plan.fold;
  const int64_t items = pass.kept.numel() * plan.vectors;
  // Single elements are so little to add that a thread should keep an output to itself, if those
  // fill the GPU, and a warp's lie together or in the cache.
  const bool is_wide = pass.inner.size * pass.inner.stride[kIn] * input.width >= kLineBytes / 2;
  const bool has_outputs_to_spare = pass.lanes == 1 && 2 * items >= wave_of(input) * kThreads &&
                                    rows <= kMaxBatches * kBatch && (is_wide || rows_overlap);
  plan.along = has_outputs_to_spare ? kThreads : column_block_width(input, plan, items, rows);
  plan.across = std::min<int64_t>(kThreads / plan.along, rows);

  const int64_t blocks = ceil_div<int64_t>(items, plan.along);
  split(pass, rows, choose_splits(input, blocks, ceil_div<int64_t>(rows, plan.across * kBatch)),
        plan.across);
  const bool reads_whole_rows = plan.along == plan.vectors && pass.reduced.rank() == 1 &&
                                pass.reduced[0].stride[kIn] == pass.inner.size;
  const bool reads_lines =
      reads_whole_rows || (plan.vectors >= kMinColumnVectors && starts_own_lines(input, 1));
  plan.has_long_batches = (pass.lanes == 1 || (reads_lines && plan.aligned)) && !input.has_mask &&
                          pass.reduced.rank() == 1 && pass.share >= kLongBatch * plan.across;
  plan.combines_as_block = plan.fold > 1 || plan.across > kMaxCollectedRows;
  const int spare_threads = kThreads / (plan.along * pass.lanes / plan.fold);
  plan.column_lanes = floor_power_of_two(
      std::clamp(std::min(spare_threads, plan.across * plan.fold), 1, kWarpSize));
  pass.grid.tiles = blocks * pass.splits;
  if (plan.across * plan.fold > 1) {
    pass.grid.shared_bytes = kThreads * pass.lanes * input.sum_width;
  }
  return pass;
}

Pass plan_columns(const Input& input) {
  const Pass in_vectors = plan_columns(input, lanes_of(input.layout, input.width));
  const bool aligned = std::get<ColumnsPlan>(in_vectors.kernel).aligned;
  // Vectors that are shifted, or whose sums are scattered, need a larger call to pay. With many
  // outputs, a thread for each would take more than one wave.
  const bool is_plain = aligned && input.layout[0].stride[kOut] == 1;
  const int64_t small = input.small_elements;
  const int64_t outputs = in_vectors.kept.numel() * in_vectors.inner.size;
  // Shifted ones need a larger still if the walk down the rows is long.
  const bool walks_shifted = !aligned && in_vectors.reduced.numel() >= 2 * kLongBatch;
  const int64_t most = is_plain ? small / 2 : small * (walks_shifted ? 4 : 2);
  if (input.layout.numel() <= most && outputs <= small / 4) return plan_columns(input, 1);
  if (aligned || in_vectors.splits == 1 || input.width < 4) return in_vectors;
  // Single words fill whole lines too, and make enough blocks that there may be no second pass.
  const Pass in_words = plan_columns(input, 1);
  const bool fills_lines = std::get<ColumnsPlan>(in_words.kernel).along * input.width >= kLineBytes;
  return in_words.splits == 1 && fills_lines ? in_words : in_vectors;
}

}  // namespace

int lanes_of(const Layout& layout, int width) {
  return layout[0].stride[kIn] == 1 ? kVectorBytes / width : 1;
}

bool starts_aligned(const Input& input, int elements, int inner_rank) {
  return reinterpret_cast<uintptr_t>(input.data) / input.width % elements == 0 &&
         input.layout.keeps_alignment(kIn, (1u << inner_rank) - 1, elements);
}

Pass plan_pass(const Input& input) {
  const Layout& layout = input.layout;
  const std::optional<Pass> flat_run = plan_flat_run(input);
  // Slabs are summed by single elements too, and only save on loads.
  const bool has_slabs = flat_run && std::holds_alternative<SlabsPlan>(flat_run->kernel);
  // A warp's threads would each load lines of their own, again and again.
  const bool has_spread_terms = layout[0].stride[kOut] == 0 && layout[0].stride[kIn] > 1 &&
                                layout[0].size * layout[0].stride[kIn] * input.width > kLineBytes;
  const int64_t most_direct =
      has_spread_terms ? input.small_elements / 4 : input.small_elements * (has_slabs ? 8 : 2);
  if (layout.numel() <= std::max<int64_t>(most_direct, kTinyElements)) {
    if (const auto pass = plan_direct(input, kDirectThreads)) return *pass;
  }
  if (flat_run) return *flat_run;
  if (layout[0].stride[kOut] != 0) return plan_columns(input);
  const Pass rows = plan_rows(input);
  const RowsPlan& reading = std::get<RowsPlan>(rows.kernel);
  const int lanes = kVectorBytes / input.width;
  // The rows kernel would find little but edges in such a row.
  const int longest = std::max(2 * lanes - 1, reading.aligned ? 0 : kMaxEdgyRowElements);
  if (layout[0].size <= longest && layout[0].size != lanes && !has_spread_terms) {
    if (const auto pass = plan_direct(input, kThreads)) return *pass;
  }
  const int64_t threads_across = reading.across * rows.splits;
  const bool suits_small_call =
      layout[0].size >= lanes && rows.reduced.numel() <= kMaxSmallCallSegments * threads_across;
  const bool is_small = layout.numel() > 0 && layout.numel() <= input.small_elements;
  return is_small && !suits_small_call ? plan_columns(input, 1) : rows;
}

}  // namespace fastops::reduce
