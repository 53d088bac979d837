#include "kernels/fuse/plan/plan.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "kernels/fuse/plan/paths.h"

namespace fastops::fuse {
namespace {

// The pointwise kernel's vectors end at a multiple of this, so that packed bits fill whole bytes.
constexpr int kWholeElements = 8;

bool takes_single_elements(const Problem& problem, const Plan& plan) {
  return std::ranges::any_of(std::span(plan.operands, problem.operand_count),
                             [](const OperandPlan& own) { return own.path == Path::kElements; });
}

// Elements for each thread. More of them amortize a step's dispatch, but leave fewer warps to hide
// latency, which is longest for gathers. 32 elements with 16 warps on an SM measure no faster than
// 16 with 32. Only float steps leave the registers for 16.
int choose_elements(const Problem& problem, const Plan& plan, const Program& program,
                    const Context& context) {
  const auto is_float32 = [](const Step& step) { return step.type == DType::kFloat32; };
  if (!std::all_of(program.steps, program.steps + program.step_count, is_float32)) return 8;
  constexpr int kEnoughWarps = 12, kEnoughGatheringWarps = 16;
  const int warp_bytes = bytes_per_warp(program.slot_bytes, 16);
  const int64_t warps = takes_single_elements(problem, plan) ? kEnoughGatheringWarps : kEnoughWarps;
  const bool fills_gpu = problem.numel() >= warps * context.sm_count * kWarpSize * 16;
  return fills_gpu && warp_bytes * kEnoughWarps <= context.shared_bytes_per_sm ? 16 : 8;
}

// The vector size fixes the order of a row's additions, which must not depend on the number of
// rows. So unlike above, broadcasts count: with a single row, nothing is broadcast.
int choose_row_vec_size(const Problem& problem, int row_length) {
  bool has_16_bit_input = false;
  for (const Operand& operand : problem.all_operands()) {
    if (operand.is_per_row) continue;
    if (operand.width == 8) return 4;
    if (operand.width == 4 && operand.is_output && !operand.is_reduction()) return 4;
    has_16_bit_input |= !operand.is_output && operand.width == 2;
  }
  return has_16_bit_input && row_length % 8 != 4 ? 8 : 4;
}

// Finds pairs of operands that can take Path::kInterleaved, which needs vectors of four. Returns
// whether there are any.
bool pair_off(const Problem& problem, Plan& plan) {
  constexpr int kVecSize = 4;
  bool is_any = false;
  for (int k = 0; k < problem.operand_count; ++k) {
    const Operand& even = problem.operands[k];
    const Layout& layout = plan.operands[k].layout;
    if (!even.data || layout[0].stride[0] != 2 ||
        !is_possible(Path::kInterleaved, even.width, kVecSize, false)) {
      continue;
    }
    const auto address = [](const Operand& x) {
      return reinterpret_cast<uintptr_t>(first_element(x));
    };
    const int unit = std::min(2 * kVecSize, kVectorBytes / even.width);
    const bool has_whole_rows = layout.rank() == 1 || (layout[0].size % kVecSize == 0 &&
                                                       layout.keeps_alignment(0, 1, unit));
    if (!has_whole_rows || address(even) % (unit * even.width) != 0) continue;
    for (int other = 0; other < problem.operand_count && !plan.operands[k].odd; ++other) {
      const Operand& odd = problem.operands[other];
      OperandPlan& own = plan.operands[other];
      if (!odd.data || odd.width != even.width || address(odd) != address(even) + even.width ||
          odd.is_output != even.is_output || odd.owns_slot != even.owns_slot ||
          own.path == Path::kInterleaved || !are_alike(layout, own.layout)) {
        continue;
      }
      plan.operands[k].odd = other;
      plan.operands[k].path = own.path = Path::kInterleaved;
      is_any = true;
    }
  }
  return is_any;
}

// Whether an input has the same value in each of `count` iterations that are `distance` elements
// apart. The first iteration starts less than `distance` past a multiple of `count * distance`.
bool is_invariant(const Layout& layout, int64_t distance, int64_t count) {
  int64_t period = 1;
  for (const Dim& dim : layout) {
    const int64_t run = period * dim.size;
    const bool is_within_run = &dim == layout.end() - 1 || run % (distance * count) == 0;
    if (dim.stride[0] == 0 && distance % period == 0 && is_within_run) return true;
    period = run;
  }
  return false;
}

// The bytes for each element that go to and from memory, and not just the cache.
int streamed_bytes(const Problem& problem, const Plan& plan) {
  int bytes = 0;
  for (int k = 0; k < problem.operand_count; ++k) {
    const Operand& operand = problem.operands[k];
    bytes += !operand.data || operand.is_per_row || is_broadcast(plan.operands[k].layout)
                 ? 0
                 : operand.width;
  }
  return std::max(bytes, 1);
}

// A broadcast input passes through the L1 and shared memory for every tile, unless a warp takes
// several tiles in which it is invariant. But each further iteration costs some 2%, since the last
// wave of warps then lasts longer.
Iterations choose_iterations(const Problem& problem, const Plan& plan, int resident_warps,
                             bool may_be_specialized) {
  constexpr int kMinWaves = 2;
  constexpr double kLeastSaving = 0.49;      // Of the streamed bytes: a half is enough.
  constexpr int kCostOfSingleElements = 16;  // A gather costs as much as loading this many bytes.
  const int tile = kWarpSize * plan.slots.elements;
  const int64_t tiles = ceil_div<int64_t>(problem.numel(), tile);
  Iterations best;
  double most = kLeastSaving * streamed_bytes(problem, plan);
  const auto consider = [&](int64_t count, int64_t spacing) {
    double saved = 0;
    for (int k = 0; k < problem.operand_count; ++k) {
      const Operand& operand = problem.operands[k];
      const OperandPlan& own = plan.operands[k];
      if (!operand.owns_slot || !is_invariant(own.layout, spacing * tile, count)) continue;
      saved += (own.path == Path::kElements ? kCostOfSingleElements : operand.width) *
               (count - 1.0) / count;
    }
    if (saved > most) most = saved, best = {static_cast<int>(count), static_cast<int>(spacing)};
  };
  for (const OperandPlan& own : std::span(plan.operands, problem.operand_count)) {
    int64_t period = 1;
    for (const Dim& dim : own.layout) {
      const int64_t spacing = period / std::gcd<int64_t>(period, tile);
      period *= dim.size;
      if (dim.stride[0] != 0 || 2 * spacing > tiles) continue;
      // A specialized kernel gains too little by this to be worth another one for larger sizes.
      if (!may_be_specialized && tiles >= 2 * kMinWaves * resident_warps) consider(2, spacing);
      if (own.path == Path::kElements && spacing <= resident_warps) {
        const int64_t one_wave = resident_warps / spacing * spacing;
        consider(ceil_div(tiles, one_wave), one_wave);
      }
    }
  }
  return best;
}

// A small call lasts as long as one warp does. If that would gather a whole tile, or compute one in
// 64 bits, one element for each thread is faster.
bool prefers_scalar(const Problem& problem, const Plan& plan, const Context& context) {
  constexpr int kMaxWarpsPerSm = 16;
  for (const Operand& operand : problem.all_operands()) {
    // Each packed bit would take an atomic.
    if (operand.is_output && operand.width == 0) return false;
  }
  const bool is_small = problem.numel() <= kMaxWarpsPerSm * kWarpSize * context.sm_count;
  return context.overrides.takes(
      Kernel::kScalarPointwise, is_small && (takes_single_elements(problem, plan) || plan.is_wide));
}

// A warp loads nothing while it computes, and too few fit on an SM for the others to make up for
// that. So each prefetches into the L2 the tile that another will load, this many elements later.
// Much further, and the L2 would evict it first.
int64_t elements_ahead(const Problem& problem, const Plan& plan, int sm_count) {
  constexpr int64_t kBytesAheadPerSm = 32 * 1024;
  return kBytesAheadPerSm * sm_count / streamed_bytes(problem, plan);
}

// The same as a distance in an input's memory. Values that repeat are in the cache anyway.
int distance_ahead(const Layout& layout, int64_t elements) {
  const Dim& slowest = layout[layout.rank() - 1];
  const int64_t steps = elements / (layout.numel() / slowest.size);
  return is_broadcast(layout) || steps >= slowest.size ? 0 : steps * slowest.stride[0];
}

// An operand's offset from a multiple of `vec_size` elements, if its rows are contiguous.
std::optional<int> row_misalignment(const Problem& problem, int k, int vec_size) {
  const Operand& operand = problem.operands[k];
  const bool has_vectors = operand.data && operand.width && !operand.is_per_row;
  if (!has_vectors || problem.row_rank != 1 || problem.axes[0].stride[k] != 1) return std::nullopt;
  return reinterpret_cast<uintptr_t>(first_element(operand)) / operand.width % vec_size;
}

// Chooses the operand that a long row's tiles are aligned to, and gives vectors to all that are
// aligned alike in every row.
void align_long_rows(const Problem& problem, Plan& plan) {
  const int vec_size = plan.vec_size, length = plan.groups->row_length;
  // Shifting a store costs more than shifting a load, and a broadcast input comes from the cache.
  const auto claim = [&](int k) {
    const bool is_streamed = !is_broadcast(plan.operands[k].layout);
    return std::tuple(row_misalignment(problem, k, vec_size).has_value(),
                      problem.operands[k].is_output, is_streamed);
  };
  const int leader = std::ranges::max(std::views::iota(0, problem.operand_count), {}, claim);
  const std::optional<int> misalignment = row_misalignment(problem, leader, vec_size);
  const auto outer_axes = std::ranges::subrange(problem.axes.begin() + 1, problem.axes.end());

  RowAlignment& alignment = plan.alignment;
  if (misalignment) {
    alignment = {plan.operands[leader].layout, *misalignment,
                 *misalignment || !problem.axes.keeps_alignment(leader, 1, vec_size)};
  }
  alignment.has_edges |= length % vec_size != 0;
  for (int k = 0; k < problem.operand_count; ++k) {
    OperandPlan& own = plan.operands[k];
    const auto keeps_step = [&](const Axis& axis) {
      return (axis.stride[k] - axis.stride[leader]) % vec_size == 0;
    };
    if (misalignment && row_misalignment(problem, k, vec_size) == misalignment &&
        std::ranges::all_of(outer_axes, keeps_step)) {
      own.path = own.layout.rank() == 1 ? Path::kFlat : Path::kRows;
    } else if (alignment.has_edges && own.path < Path::kNoMemory) {
      const Path shifted = choose_path(problem.operands[k], own.layout, vec_size, 1, length);
      own.path = shifted == Path::kShifted ? shifted : Path::kElements;
    }
  }
}

}  // namespace

Plan plan_pointwise(const Problem& problem, const Program& program, const Context& context) {
  Plan plan;
  const int64_t numel = problem.numel();
  plan.is_wide = is_wide(program);
  for (int k = 0; k < problem.operand_count; ++k) {
    problem.lay_out(plan.operands[k].layout, k);
  }
  plan.vec_size = pair_off(problem, plan) ? 4 : choose_vec_size(problem, plan);
  for (int k = 0; k < problem.operand_count; ++k) {
    OperandPlan& own = plan.operands[k];
    if (own.path == Path::kInterleaved) continue;
    own.path = choose_path(problem.operands[k], own.layout, plan.vec_size);
  }
  plan.slots = {choose_elements(problem, plan, program, context), program.slot_bytes, 0};

  const int warp_bytes = plan.slots.warp_bytes();
  const int warps = warps_per_block(warp_bytes);
  const int tile = kWarpSize * plan.slots.elements;
  plan.iterations = choose_iterations(
      problem, plan, resident_blocks(warps, warps * warp_bytes, plan.is_wide, context) * warps,
      context.specializer);
  const auto [count, spacing] = plan.iterations;
  const int64_t stretch = int64_t{count} * spacing * tile;
  plan.vectors_end = prefers_scalar(problem, plan, context) ? 0 : numel & -kWholeElements;
  plan.vector_warps = ceil_div<int64_t>(plan.vectors_end, stretch) * spacing;
  const int64_t all_warps =
      plan.vector_warps + ceil_div<int64_t>(numel - plan.vectors_end, kWarpSize);
  const int workers = plan.is_scalar() ? workers_among(warps) : warps;
  plan.grid = {ceil_div<int64_t>(all_warps, workers), warps * kWarpSize, warps * warp_bytes};

  // A warp prefetches another warp's tile of the same iteration. If those are too far apart, it
  // prefetches its own next tile.
  const int64_t wanted = elements_ahead(problem, plan, context.sm_count);
  const int64_t prefetch_distance =
      stretch > 2 * wanted ? spacing * tile : round_up(wanted, stretch);
  for (int k = 0; k < problem.operand_count; ++k) {
    const Operand& operand = problem.operands[k];
    OperandPlan& own = plan.operands[k];
    own.is_invariant =
        operand.owns_slot && count > 1 && is_invariant(own.layout, spacing * tile, count);
    own.prefetch_distance = operand.is_output ? 0 : distance_ahead(own.layout, prefetch_distance);
  }
  return plan;
}

Plan plan_rows(const Problem& problem, const Program& program, const RowGroups& groups,
               const Context& context) {
  Plan plan;
  plan.is_wide = is_wide(program);
  plan.slots = groups.slots;
  plan.vec_size = choose_row_vec_size(problem, program.loops ? 0 : groups.row_length);
  plan.loops = program.loops;
  plan.groups = groups;
  const int threads = groups.threads * groups.per_block;
  plan.grid = {groups.blocks(), threads,
               threads / kWarpSize * plan.slots.warp_bytes() + kWarpPartialsBytes};

  for (int k = 0; k < problem.operand_count; ++k) {
    const Operand& operand = problem.operands[k];
    Layout& layout = plan.operands[k].layout;
    if (operand.is_per_row) layout.append({groups.segments_per_row, {operand.is_reduction()}});
    problem.lay_out(layout, k, operand.is_per_row ? problem.row_rank : 0);
  }
  // A prefetched line waits in the L2 while the blocks in between go through all of their
  // iterations, so the distance shrinks with those. A kernel that accumulates runs all blocks at
  // once.
  const int64_t waits = groups.accumulates ? 1 : groups.iterations;
  const int64_t prefetch_distance =
      elements_ahead(problem, plan, context.sm_count) / waits & -(kWarpSize * plan.slots.elements);
  // With vectors of four, two neighbouring threads share a byte of packed bits, so the row group's
  // width counts too.
  const int whole = std::gcd(std::gcd<int64_t>(groups.row_length, problem.numel()),
                             groups.threads * plan.vec_size);

  for (int k = 0; k < problem.operand_count; ++k) {
    const Operand& operand = problem.operands[k];
    OperandPlan& own = plan.operands[k];
    own.path = operand.is_per_row
                   ? Path::kPerRow
                   : choose_path(operand, own.layout, plan.vec_size, whole, groups.row_length);
    const int64_t distance = operand.is_per_row ? groups.count : groups.iteration_stride();
    // With a single iteration too, so that one specialized kernel serves any number of rows.
    own.is_invariant =
        operand.owns_slot && !plan.loops && is_invariant(own.layout, distance, groups.iterations);
    const int64_t unit = operand.is_per_row ? groups.row_length / groups.segments_per_row : 1;
    own.prefetch_distance =
        operand.is_output ? 0 : distance_ahead(own.layout, prefetch_distance / unit);
    // In a loop, a warp prefetches its own next tile.
    if (plan.loops && !operand.is_output) {
      const bool is_streamed =
          !operand.is_per_row && !is_broadcast(own.layout) && own.layout[0].stride[0] == 1;
      const int distance = groups.threads * plan.slots.elements;
      own.prefetch_distance = is_streamed && distance < groups.row_length ? distance : 0;
    }
  }
  if (plan.loops) align_long_rows(problem, plan);
  return plan;
}

const char* kernel_name(const Problem& problem, const Plan& plan) {
  if (plan.loops) return "long_rows";
  if (plan.channels) return "channels";
  return problem.has_rows ? "rows" : problem.accumulates() ? "columns" : "pointwise";
}

std::string describe(const Problem& problem, const Program& program, const Plan& plan) {
  constexpr const char* kPaths[] = {"flat",        "rows",      "repeated", "shifted",
                                    "interleaved", "no_memory", "elements", "per_row"};
  const int iterations = plan.groups ? plan.groups->iterations : plan.iterations.count;
  std::string lists[2];
  for (int k = 0; k < problem.operand_count; ++k) {
    std::string& list = lists[problem.operands[k].is_output];
    list += list.empty() ? "" : ",";
    list += kPaths[static_cast<int>(plan.operands[k].path)];
    list += plan.operands[k].is_invariant && iterations > 1 ? "(once)"
            : problem.operands[k].is_reduction()            ? "(total)"
                                                            : "";
  }
  std::string text = "steps=" + std::to_string(program.step_count) + (plan.is_wide ? " wide" : "") +
                     " elements=" + std::to_string(plan.slots.elements) +
                     " lanes=" + std::to_string(plan.vec_size);
  if (const auto& groups = plan.groups) {
    text += " team=" + std::to_string(groups->threads);
    if (problem.has_rows) text += " segments=" + std::to_string(groups->segments_per_row);
  }
  if (const auto& blocks = plan.channels) {
    text += " block=" + std::to_string(blocks->slabs_per_block) + "x" +
            std::to_string(blocks->rows) + "x" + std::to_string(blocks->lanes) +
            " strips=" + std::to_string(blocks->strips) +
            " splits=" + std::to_string(blocks->splits);
  }
  if (plan.loops) text += " loops=" + std::to_string(plan.loops);
  if (plan.is_scalar()) text += " singles";
  text += " rounds=" + std::to_string(iterations);
  return text + " in=" + lists[0] + " out=" + lists[1];
}

}  // namespace fastops::fuse
