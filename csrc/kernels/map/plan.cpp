#include "kernels/map/plan.h"

#include <algorithm>
#include <numeric>
#include <sstream>
#include <utility>

#include "kernels/map/box/walk.h"
#include "kernels/map/cost.h"

namespace fastops::map {
namespace {

// With two vectors per thread this is 4 KiB per block, the fastest size for flat work.
constexpr int kFlatThreads = 128;

// The ragged ends of a row of the output are stored element by element, each a request to the L2.
// Vectors make up for that only if the row has this many elements for each such element.
constexpr int kMinElementsPerRagged = 18;

// Up to this many elements for each input, more threads that each wait for fewer finish sooner.
// They then also beat vectors that must be shifted.
constexpr int kMaxShortElementsPerSm = 2750;

// The periodic kernel's registers leave too few warps to keep memory busy by their own loads.
constexpr int kBytesAheadPerSm = 32 * 1024;

// In a call that moves less than this, a box saves less than the host takes to plan it.
constexpr int kMinBoxedBytesPerSm = 96 * 1024;

// A small box suits layouts that are contiguous on both sides. The others need the room for long
// runs of the output, and can do with short ones of the input.
constexpr BoxTarget kBoxTargets[] = {{128, 6 * 1024}, {32, 12 * 1024}, {32, 20 * 1024}};

// Pieces that cut a transpose's short axis each move whole sectors, and use only a part.
constexpr int kCutRunsPenalty = 3;

bool is_flat(const Problem& problem) {
  const Dim& dim = problem.layout[0];
  if (problem.layout.rank() > 1) return false;
  return dim.size == 1 ||
         (dim.stride[0] == 1 && *std::max_element(dim.stride, dim.stride + problem.operands) == 1);
}

Plan plan_flat(const Problem& problem, int vec_size, int threads) {
  const Dim& dim = problem.layout[0];
  FlatPlan flat{.head = problem.misalignment(0, vec_size)};
  bool has_single_values = false;
  for (int k = 1; k < problem.operands; ++k) {
    flat.shifted |= dim.stride[k] && problem.misalignment(k, vec_size) != flat.head;
    has_single_values |= dim.stride[k] == 0;
  }
  flat.is_plain = !flat.head && !flat.shifted && !has_single_values;
  // A shifted load reaches up to a vector further on either side. Skipping a whole warp's vectors
  // keeps the others on the same cache lines, and their saved bits in whole bytes.
  flat.first = flat.shifted || flat.head ? kWarpSize * vec_size - flat.head : 0;
  const int64_t in_vectors = dim.size - flat.first - (flat.shifted ? vec_size : 0);
  const int tile = threads * kFlatUnroll * vec_size;
  flat.vector_tiles = std::max<int64_t>(in_vectors, 0) / tile;
  const int edge_tiles = ceil_div<int>(dim.size - flat.vector_tiles * tile, threads);
  return {flat, {flat.vector_tiles + edge_tiles, threads}, vec_size, flat.head != 0};
}

// For a flat problem.
std::optional<Plan> plan_periodic(const Problem& problem, int vec_size) {
  const Layout& sides = problem.side_layout;
  if (!params_move(sides[0]) && sides[0].size % vec_size == 0) return std::nullopt;
  if (problem.layout[0].stride[1] != 1) return std::nullopt;
  if (problem.misalignment(0, vec_size) || problem.misalignment(1, vec_size)) return std::nullopt;

  const int ahead = kBytesAheadPerSm / (problem.width[0] + problem.width[1]);
  // It is best if a warp's vectors lie together. Those with a byte of saved bits must.
  for (int together = kWarpSize * vec_size; together >= std::max(vec_size, 8); together /= 2) {
    for (int d = sides.rank() - 1; d > 0; --d) {
      const int64_t period = sides[d].stride[0], run = period * sides[d].size;
      const int64_t spacing = std::lcm(period, together), stretch = spacing * kPeriodicUnroll;
      if (params_move(sides[d]) || stretch > run || (d < sides.rank() - 1 && run % stretch))
        continue;
      const int64_t threads = ceil_div(sides.numel(), stretch) * spacing / vec_size;
      return Plan{PeriodicPlan{static_cast<int>(spacing / vec_size), ahead},
                  {ceil_div<int64_t>(threads, kRowsThreads), kRowsThreads},
                  vec_size};
    }
  }
  return std::nullopt;
}

Grid rows_grid(int64_t chunks, int unroll) {
  return {ceil_div<int64_t>(chunks, kRowsThreads * unroll), kRowsThreads};
}

std::optional<Plan> plan_aligned_rows(const Problem& problem, int vec_size) {
  const Layout& layout = problem.layout;
  if (layout[0].stride[0] != 1 || layout[0].size % vec_size != 0) return std::nullopt;
  for (int k = 0; k < problem.operands; ++k) {
    const int64_t step = layout[0].stride[k];
    if (step > 1 || (step == 1 && !problem.runs_aligned(k, 1, vec_size))) return std::nullopt;
  }
  return Plan{AlignedRowsPlan{}, rows_grid(layout.numel() / vec_size, kRowsUnroll), vec_size};
}

std::optional<Plan> plan_ragged_rows(const Problem& problem, int vec_size, bool may_repeat) {
  const Layout& layout = problem.layout;
  const int length = layout[0].size;
  if (layout[0].stride[0] != 1 || length < vec_size || vec_size <= kMaxScalarVecSize) {
    return std::nullopt;
  }

  const int64_t chunks = ceil_div<int64_t>(layout.numel(), vec_size);
  const bool runs_on = layout.extent(0) == layout.numel() && problem.misalignment(0, vec_size) == 0;
  if (runs_on && may_repeat && layout[0].stride[1] == 0 && !problem.bits.data) {
    return Plan{RepeatPlan{}, rows_grid(chunks, kRepeatUnroll), vec_size};
  }
  if (runs_on) return Plan{RaggedRowsPlan{0}, rows_grid(chunks, kRowsUnroll), vec_size};

  const bool aligned = problem.runs_aligned(0, 1, vec_size);
  const int ragged_elements = aligned ? length % vec_size : vec_size;  // The latter on average.
  if (length < kMinElementsPerRagged * ragged_elements) return std::nullopt;
  const int row_chunks = ceil_div(length + (aligned ? 0 : vec_size - 1), vec_size);
  return Plan{RaggedRowsPlan{row_chunks},
              rows_grid(row_chunks * (layout.numel() / length), kRowsUnroll), vec_size,
              /*shares_bit_words=*/true};
}

bool fits_quads(const Problem& problem) {
  const Layout& layout = problem.layout;
  return layout.numel() % kQuad == 0 && layout.extent(0) == layout.numel() &&
         problem.misalignment(0, kQuad) == 0;
}

// A vector may run over several rows of a broadcast parameter only if they are evenly spaced.
bool sides_allow_vectors(const Problem& problem, int vec_size) {
  const Layout& sides = problem.side_layout;
  return sides.rank() <= 2 || sides[0].size >= vec_size;
}

Plan plan_strided(const Problem& problem, int vec_size, const Context& context) {
  const Layout& layout = problem.layout;
  const bool is_small =
      layout.numel() <= int64_t{kMaxShortElementsPerSm} * context.sm_count * (problem.operands - 1);
  // A sector that is written in part must be read first. Fewer of those in flight measure faster.
  const bool writes_parts =
      layout.extent(0) > layout.numel() && problem.width[0] > 1 &&
      (layout[0].stride[0] > 1 || layout[0].size * problem.width[0] < kSectorBytes);
  const bool is_short = context.overrides.takes(Kernel::kShortStrided, is_small || writes_parts);
  return {StridedPlan{is_short},
          rows_grid(layout.numel(), is_short ? kShortUnroll : strided_unroll(vec_size)), 1};
}

// Not counting the dimensions along which it is constant.
bool follows_output(const Layout& layout, int operand) {
  int64_t last = 0;
  return std::ranges::all_of(layout, [&](const Dim& dim) {
    const int64_t stride = dim.stride[operand];
    return stride == 0 || stride > std::exchange(last, stride);
  });
}

void consider_boxes(CheapestPlan& cheapest, const Problem& problem, int vec_size) {
  for (int staged = 1; staged < problem.operands; ++staged) {
    // Beside other inputs, one that merely has gaps gains nothing.
    const bool is_in_order = problem.operands > 2 && follows_output(problem.layout, staged);
    if (is_in_order || problem.repeats_earlier_input(staged)) continue;
    for (const BoxTarget target : kBoxTargets) {
      if (const auto boxing = plan_box(problem, staged, vec_size, target)) {
        cheapest.consider({boxing->first, boxing->second, vec_size, /*shares_bit_words=*/true});
      }
    }
  }
}

void consider_ragged_vectors(CheapestPlan& cheapest, const Problem& problem,
                             CompiledKernels compiled, int vec_size, KernelOverrides overrides) {
  if (compiled.quads && fits_quads(problem)) {
    cheapest.consider(
        {QuadsPlan{}, rows_grid(problem.layout.numel() / kQuad, kQuadsUnroll), kQuad});
  }
  const bool may_repeat =
      compiled.repeat && overrides.prefers(Kernel::kRepeat, Kernel::kRows, true);
  if (const auto plan = plan_ragged_rows(problem, vec_size, may_repeat)) cheapest.consider(*plan);
  for (int staged = 1; compiled.tile_and_box && staged < problem.operands; ++staged) {
    if (problem.repeats_earlier_input(staged)) continue;
    if (const auto tiling = plan_tile(problem, staged, vec_size, compiled.packed_tile)) {
      cheapest.consider({tiling->first, tiling->second, vec_size, /*shares_bit_words=*/true});
    }
  }
}

// For a problem that is not flat.
Plan plan_cheapest(const Problem& problem, CompiledKernels compiled, const Context& context) {
  const KernelOverrides overrides = context.overrides;
  const int vec_size = problem.vec_size(), sm_count = context.sm_count;
  const int64_t bytes = problem.layout.numel() * (problem.width[0] + problem.width[1]);
  const bool may_box =
      compiled.tile_and_box &&
      overrides.takes(Kernel::kBox, bytes >= int64_t{kMinBoxedBytesPerSm} * sm_count);

  const std::optional<Plan> aligned = plan_aligned_rows(problem, vec_size);
  const Plan simplest = aligned ? *aligned : plan_strided(problem, vec_size, context);
  // Aligned rows are best, unless they are so short and so scattered that DRAM is read twice.
  const bool has_short_rows = problem.layout[0].size * problem.width[1] < kLineBytes;
  // The host's time counts in a small call, and planning a tile takes long.
  const bool is_obvious =
      (aligned && !(may_box && has_short_rows)) || is_too_short_to_plan(problem, sm_count);
  const bool is_overridden = overrides.forced || overrides.forbids(kernel_of(simplest));
  if (is_obvious && !is_overridden) return simplest;

  CheapestPlan cheapest(problem, context);
  cheapest.consider(simplest);
  if (aligned && is_overridden) cheapest.consider(plan_strided(problem, vec_size, context));
  if (!aligned || is_overridden) {
    consider_ragged_vectors(cheapest, problem, compiled, vec_size, overrides);
  }
  if (may_box) consider_boxes(cheapest, problem, vec_size);
  return cheapest.plan();
}

Plan choose(const Problem& problem, CompiledKernels compiled, const Context& context) {
  const int vec_size = problem.vec_size();
  if (!compiled.flat_and_rows || !sides_allow_vectors(problem, vec_size)) {
    return plan_strided(problem, vec_size, context);
  }
  if (!is_flat(problem)) return plan_cheapest(problem, compiled, context);
  if (compiled.periodic && context.overrides.prefers(Kernel::kPeriodic, Kernel::kFlat, true)) {
    if (const auto plan = plan_periodic(problem, vec_size)) return *plan;
  }
  const Plan flat =
      plan_flat(problem, vec_size, context.flat_threads ? context.flat_threads : kFlatThreads);
  // Several inputs take longer to shift, but single bytes are too slow even so.
  const int inputs = problem.operands > 2 && problem.width[0] > 1 ? 2 : 1;
  const bool is_small =
      problem.layout.numel() <= kMaxShortElementsPerSm * context.sm_count * inputs;
  const bool is_shifted = std::get<FlatPlan>(flat.kernel).shifted;
  return context.overrides.prefers(Kernel::kStrided, Kernel::kFlat, is_small && is_shifted)
             ? plan_strided(problem, vec_size, context)
             : flat;
}

}  // namespace

Plan make_plan(const Problem& problem, CompiledKernels compiled, const Context& context) {
  Plan plan = choose(problem, compiled, context);
  plan.shares_bit_words |= problem.bits.is_scattered;
  return plan;
}

std::optional<Plan> plan_far_tile(const Problem& problem, CompiledKernels compiled) {
  const int vec_size = problem.vec_size();
  const auto tiling = plan_tile(problem, /*staged=*/1, vec_size, compiled.packed_tile);
  if (!tiling) return std::nullopt;
  Plan plan{tiling->first, tiling->second, vec_size};
  std::get<TilePlan>(plan.kernel).is_far = true;
  const Context no_sms{};  // In so large a call, set-up does not count.
  const CheapestPlan cheapest(problem, no_sms);
  const double in_pieces =
      kCutRunsPenalty * cheapest.cycles(plan_strided(problem, vec_size, no_sms));
  return cheapest.cycles(plan) < in_pieces ? std::optional(plan) : std::nullopt;
}

Kernel kernel_of(const Plan& plan) {
  return std::visit([](const auto& own) { return own.kKernel; }, plan.kernel);
}

const char* kernel_name(const Plan& plan) {
  const auto* tile = std::get_if<TilePlan>(&plan.kernel);
  const bool is_narrow = tile && (tile->packed_read || tile->packed_write_period);
  return is_narrow ? "narrow_tile" : name_of(kernel_of(plan));
}

std::string describe(const Problem& problem, const Plan& plan) {
  std::ostringstream text;
  text << "shape=";
  for (int d = problem.layout.rank() - 1; d >= 0; --d) {
    text << problem.layout[d].size << (d ? "x" : "");
  }
  text << " lanes=" << plan.vec_size;
  if (const auto* flat = std::get_if<FlatPlan>(&plan.kernel)) {
    text << " head=" << flat->head << " shifted=" << flat->shifted;
  } else if (const auto* periodic = std::get_if<PeriodicPlan>(&plan.kernel)) {
    text << " spacing=" << periodic->spacing;
  } else if (const auto* rows = std::get_if<RaggedRowsPlan>(&plan.kernel)) {
    text << " row_chunks=" << rows->row_chunks;
  } else if (const auto* box = std::get_if<BoxPlan>(&plan.kernel)) {
    for (int d = problem.layout.rank() - 1; d >= 0; --d) {
      text << (d == problem.layout.rank() - 1 ? " box=" : "x") << box->sides[d].size;
    }
    text << " cell=" << cell_of(problem, *box).numel();
  } else if (const auto* tile = std::get_if<TilePlan>(&plan.kernel)) {
    constexpr const char* kStagingNames[] = {"aligned", "drifting", "shifted"};
    text << " tile=" << tile->rows << "x" << tile->columns << " halo=" << tile->halo
         << " staging=" << kStagingNames[static_cast<int>(tile->staging)]
         << (tile->is_far ? " far=1" : "");
  }
  return text.str();
}

}  // namespace fastops::map
