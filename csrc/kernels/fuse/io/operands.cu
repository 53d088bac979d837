#include "kernels/fuse/io/operands.cuh"

#include <algorithm>
#include <utility>

#include "kernels/fuse/plan/plan.h"

namespace fastops::fuse {

Operands::Operands(const Problem& problem, const Plan& plan, ProgramPart* parts) {
  // Asynchronous copies start first, and are in flight while the synchronous loads are awaited.
  enum Phase { kFlatInput, kStaged, kAwaited, kInvariant, kFlatOutput, kOutput, kAccumulated };
  const auto phase_of = [&](const Operand& operand, const OperandPlan& own) {
    if (operand.is_output) return operand.is_accumulated() ? kAccumulated : kOutput;
    if (own.is_invariant) return kInvariant;
    if (own.path == Path::kPerRow) return operand.width >= 4 ? kStaged : kAwaited;
    return operand.width && own.path <= Path::kRows ? kStaged : kAwaited;
  };
  std::pair<Phase, int> kinds[kMaxTensors];
  for (int k = 0; k < problem.operand_count; ++k) {
    const Operand& operand = problem.operands[k];
    kinds[k] = {phase_of(operand, plan.operands[k]),
                Route{plan.operands[k].path, operand.width, plan.vec_size}.number()};
  }

  const auto choose_flat = [&](Phase from, Phase to, int part) {
    const int other_width = plan.vec_size == 8 ? 1 : plan.is_wide ? 8 : -1;
    FlatGroup flat;
    for (const int width : {kVectorBytes / plan.vec_size, other_width}) {
      for (int k = 0; k < problem.operand_count && flat.count < flat.kMaxMembers; ++k) {
        const Operand& operand = problem.operands[k];
        const bool is_flat = plan.operands[k].path == Path::kFlat && operand.part == part;
        if (kinds[k].first != from || !is_flat || operand.width != width) continue;
        kinds[k].first = to;
        flat.width = width;
        ++flat.count;
      }
      if (flat.count) break;
    }
    return flat;
  };

  bool is_placed[kMaxTensors] = {};
  uint32_t member_count = 0;
  const auto place = [&](int k) {
    const Operand& x = problem.operands[k];
    is_placed[k] = true;
    members[member_count++] = Member::of(x, plan.slots.offset_of(x.slot, x.is_per_row));
  };
  const auto add_groups = [&](Phase phase, int part) {
    const auto belongs = [&](int k) {
      return !is_placed[k] && kinds[k].first == phase && problem.operands[k].part == part;
    };
    for (int leader = 0; leader < problem.operand_count; ++leader) {
      if (!belongs(leader)) continue;
      const uint32_t first = member_count;
      const Layout& layout = plan.operands[leader].layout;
      for (int k = leader; k < problem.operand_count; ++k) {
        const OperandPlan& own = plan.operands[k];
        if (!belongs(k) || kinds[k] != kinds[leader] || !are_alike(layout, own.layout)) continue;
        if (own.path != Path::kInterleaved) place(k);
        if (own.odd) place(k), place(*own.odd);
      }
      Route at_edges = Route::with_number(kinds[leader].second);
      at_edges.path = at_edges.path == Path::kNoMemory ? at_edges.path : Path::kElements;
      groups[group_count++] = {
          OperandGroup::Head::of(kinds[leader].second, first, member_count, at_edges.number(),
                                 plan.operands[leader].prefetch_distance),
          Addressing(layout), static_cast<int>(layout.extent(0)), Divisor(layout[0].size)};
    }
  };
  // Returns where the groups start that `shared` does not stand for. It serves the first part
  // that has flat operands, and any other that has the same ones.
  const auto add_flat_group = [&](Phase from, Phase phase, int part, FlatGroup& shared) {
    FlatGroup own = choose_flat(from, phase, part);
    if (own.count == 0) return group_count;
    add_groups(phase, part);
    own.group = groups[group_count - 1];
    std::copy_n(members + member_count - own.count, own.count, own.members);
    if (shared.count == 0) shared = own;
    const bool is_same = std::ranges::equal(std::span(own.members, own.count),
                                            std::span(shared.members, shared.count));
    return is_same && own.width == shared.width ? group_count : group_count - 1;
  };
  // With channels, only part 1 works on elements.
  const int first_part = plan.channels ? 1 : 0;
  for (int part = first_part; part <= first_part + 2 * plan.loops; ++part) {
    const uint8_t first_input = group_count;
    first_other_input = add_flat_group(kStaged, kFlatInput, part, flat_inputs);
    add_groups(kStaged, part), add_groups(kAwaited, part);
    varying_groups = group_count;
    add_groups(kInvariant, part);
    input_groups = group_count;
    first_other_output = add_flat_group(kOutput, kFlatOutput, part, flat_outputs);
    add_groups(kOutput, part);
    first_accumulator = group_count;
    add_groups(kAccumulated, part);
    if (!parts) continue;
    parts[part] = {first_input, uint8_t(input_groups), uint8_t(group_count),
                   first_other_input > first_input, first_other_output > input_groups};
  }
}

}  // namespace fastops::fuse
