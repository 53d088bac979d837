#include "kernels/core/driver.cuh"
#include "kernels/fuse/kernels/specialize.cuh"

namespace fastops::fuse {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kMostUnrolledRank = 3;  // An Indexer takes further dimensions in a loop.

bool needs_math_library(const Program& program) {
  return std::any_of(program.steps, program.steps + program.step_count,
                     [](const Step& step) { return calls_math_library(step.opcode, step.type); });
}

// A plan with channels or loops counts on 32 warps in an SM, which leaves a thread 64 registers.
// Elsewhere a thread may have twice as many, if its block allows.
int max_threads_for(const Plan& plan) {
  const bool is_full = plan.channels || plan.loops || plan.grid.threads > kMostThreads / 2;
  return is_full ? kMostThreads : kMostThreads / 2;
}

// In a loop, the next tile is on its way already, and prefetching as well measures up to 10%
// slower. But few blocks of long rows fit on an SM, and those would all wait for their first tile.
bool gains_by_prefetching(const Plan& plan) {
  if (plan.channels || plan.loops) return false;
  return !plan.groups || (!plan.groups->accumulates && plan.grid.threads >= kMostThreads / 2);
}

// Whether threads move each other's elements, at least in some tiles.
bool is_scattered(const Specialization::Group& group) {
  return Route::with_number(group.edge_route).path == Path::kElements;
}

bool is_staged_input(const Specialization::Group& group, bool is_in_loop) {
  const Route route = Route::with_number(group.route);
  // Shifted vectors have a rare case that indexes the slot by a variable.
  if (is_scattered(group) || route.path == Path::kShifted || route.path == Path::kPerRow)
    return true;
  return is_in_loop && route.path <= Path::kRows && route.width > 0;
}

}  // namespace

const void* KernelRequest::find(const Context& context, const Program& program,
                                Reason obstacle) const {
  const int* const numbers = reinterpret_cast<const int*>(&known);
  const int count = reinterpret_cast<const int*>(known.steps + step_count_) - numbers;
  const KernelSource source{header_, name_, numbers, count, needs_math_library(program)};
  const void* kernel = nullptr;
  const Reason why_not = obstacle ? obstacle : context.specializer->find(source, &kernel);
  if (context.report) {
    context.report->is_specialized = !why_not;
    context.report->why_not_specialized = why_not;
  }
  return why_not ? nullptr : kernel;
}

SpecializedLaunch::SpecializedLaunch(const Piece& piece, const char* header, const char* name,
                                     const void* params, const Operands& operands)
    : KernelRequest(header, name), piece_(piece), params_(params) {
  const Plan& plan = piece.plan;
  known.max_threads = max_threads_for(plan);
  known.register_end = plan.channels ? plan.channels->memory.sums_offset : plan.slots.warp_bytes();
  known.elements = plan.slots.elements;
  known.vec_size = plan.vec_size;
  known.has_edges = plan.alignment.has_edges;
  known.has_sums = plan.channels && plan.channels->memory.sum_count > 0;
  if (const auto& groups = plan.groups) {
    known.lanes = groups->lanes();
    // A long row's group depends on the number of rows, and one kernel is to serve any number.
    known.most_parts = plan.loops ? 0 : ceil_power_of_two(groups->threads / groups->lanes());
    known.is_ragged = plan.loops ? known.has_edges : groups->is_ragged(piece.problem.numel());
  }
  for (int g = 0; g < operands.group_count; ++g) {
    const OperandGroup& group = operands.groups[g];
    const OperandGroup::Head head = group.head;
    const Route route = Route::with_number(head.route());
    const bool is_per_row = route.path == Path::kPerRow;
    const bool is_streamed = is_per_row || group.extent >= piece.problem.numel();
    const int rank = group.addressing.rank();
    known.groups[g] = {
        .route = head.route(),
        .edge_route = known.has_edges && !is_per_row ? head.edge_route() : head.route(),
        .members = {head.first(), head.end()},
        .rank = rank <= kMostUnrolledRank ? rank : 0,
        .is_flat = group.addressing.is_flat(),
        .prefetches = is_streamed && gains_by_prefetching(plan),
        .has_whole_rows = route.path == Path::kRepeated && group.row.value() % route.vec_size == 0};
    for (int k = head.first(); k < head.end(); ++k) {
      known.members[k].slot = operands.members[k].slot;
      known.members[k].has_memory = operands.members[k].data != nullptr;
      known.members[k].bytes = std::max(route.width, 1) * (is_per_row ? 1 : known.elements);
    }
  }
}

int SpecializedLaunch::stage(Specialization::Group& group, int start) {
  group.is_staged = true;
  for (int k = group.members.first; k < group.members.end; ++k) {
    Specialization::Member& member = known.members[k];
    start = round_up(start, std::min(member.bytes, kVectorBytes));
    member.staging = slot_offset(start, 1);
    start += member.bytes;
  }
  known.staging_bytes = std::max(known.staging_bytes, bytes_per_warp(start, 1));
  return start;
}

void SpecializedLaunch::set_invariant_inputs(Range groups) {
  known.parts[0].inputs = groups;
  for (Specialization::Group& group : groups_in(groups)) {
    invariant_bytes_ = stage(group, invariant_bytes_);
    for (int k = group.members.first; k < group.members.end; ++k) known.members[k].stays = true;
  }
}

void SpecializedLaunch::set_groups(int part, Range inputs, Range outputs, bool is_loop) {
  Specialization::Part& own = known.parts[part];
  own.inputs = inputs, own.outputs = outputs, own.is_loop = is_loop;
  for (int start = invariant_bytes_; Specialization::Group& group : groups_in(inputs)) {
    if (is_staged_input(group, is_loop)) start = stage(group, start);
  }
  for (int start = invariant_bytes_; Specialization::Group& group : groups_in(outputs)) {
    if (is_scattered(group)) start = stage(group, start), own.has_staged_outputs = true;
  }
}

std::optional<Status> SpecializedLaunch::launch() {
  const Context& context = piece_.context;
  const Plan& plan = piece_.plan;
  Grid grid = plan.grid;
  // The channels kernel has its staging area where the evaluator has its slots.
  if (!plan.channels) {
    grid.shared_bytes =
        grid.threads / kWarpSize * known.staging_bytes + (plan.groups ? kWarpPartialsBytes : 0);
  }
  const bool is_too_large = grid.shared_bytes > std::max(plan.grid.shared_bytes, kMaxSharedBytes);
  const void* const kernel =
      find(context, piece_.program,
           is_too_large ? "it would need more shared memory than the evaluator" : nullptr);
  if (!kernel) return std::nullopt;
  if (plan.groups && plan.groups->accumulates) {
    // The plan has one wave of the evaluator's blocks. If fewer of these fit, each takes the work
    // of several, since a last wave that is mostly empty would take as long as a full one.
    int per_sm = 0;
    if (const Status status = count_resident_blocks(kernel, grid, &per_sm); !status.ok())
      return status;
    grid.tiles = fewest_parts<int64_t>(grid.tiles, std::max(per_sm, 1) * context.sm_count);
  }
  return launch_entry(kernel, grid, context, params_);
}

}  // namespace fastops::fuse
