// The operands as a kernel reads them from its parameters, and where their elements are.
//
// Which operand a warp is moving is known only at run time, so each of these fields costs it a load
// from the constant cache. They are therefore packed in pairs of words, and operands with the same
// strides form a group that shares its index arithmetic.
#pragma once

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/fuse/plan/plan.h"
#include "kernels/fuse/thread/addressing.cuh"

namespace fastops::fuse {

// A kind of transfer. Each has code of its own, which one jump reaches.
struct Route {
  Path path;
  int width;  // 0 for packed bits.
  int vec_size;

  static constexpr int kCount = 8 * 5 * 2;

  constexpr int number() const {
    return (static_cast<int>(path) * 5 + std::bit_width(unsigned(width))) * 2 + vec_size / 8;
  }
  static constexpr Route with_number(int number) {
    return {Path(number / 10), (1 << number / 2 % 5) / 2, number % 2 ? 8 : 4};
  }
};

struct Member {
  char* data;
  int slot;  // A slot_offset().
  // The first element's offset from `data`: for packed bits, where that is a word's address, and
  // for an input with no memory.
  int first;

  static Member of(const Operand& x, int slot) {
    const int64_t bytes = !x.data ? 0 : x.width ? x.offset * x.width : x.offset / 32 * 4;
    return {static_cast<char*>(x.data) + bytes, slot,
            static_cast<int>(x.data ? x.offset % 32 : x.offset)};
  }

  bool operator==(const Member&) const = default;
};

struct OperandGroup {
  struct alignas(8) Head {
    // A byte each: the route, the first member, the end, and the route at a long row's edges.
    uint32_t route_and_members;
    uint32_t prefetch_distance;

    constexpr int route() const { return route_and_members & 0xff; }
    constexpr int first() const { return route_and_members >> 8 & 0xff; }
    constexpr int end() const { return route_and_members >> 16 & 0xff; }
    constexpr int edge_route() const { return route_and_members >> 24; }
  } head;
  Addressing addressing;
  int extent;
  Divisor row;  // The size of the fastest dimension.
};

// The commonest group of inputs, or of outputs: flat, and of a usual width. It has a fixed place
// among the parameters, so its fields are operands of instructions, and moving it takes no jump.
struct FlatGroup {
  static constexpr int kMaxMembers = 3;

  int count = 0;
  int width = 0;
  OperandGroup group;
  Member members[kMaxMembers];
};

// One part of a program with loops. Its fields are read for every tile, so they are whole bytes.
struct ProgramPart {
  uint8_t first_input, first_output, end;   // Among the groups.
  uint8_t has_flat_input, has_flat_output;  // The FlatGroup stands for the first one.
  uint16_t start;                           // Among the instructions.
};

struct Operands {
  Operands(const Problem& problem, const Plan& plan, ProgramPart* parts = nullptr) {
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
            {kinds[leader].second | first << 8 | member_count << 16 | at_edges.number() << 24,
             static_cast<uint32_t>(plan.operands[leader].prefetch_distance)},
            Addressing(layout),
            static_cast<int>(layout.extent(0)),
            Divisor(layout[0].size)};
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

  // Where each phase starts or ends in `groups`, which has the flat groups too.
  int first_other_input, varying_groups, input_groups;
  int first_other_output, first_accumulator, group_count = 0;
  FlatGroup flat_inputs, flat_outputs;
  Member members[kMaxTensors];
  OperandGroup groups[kMaxTensors];
};

}  // namespace fastops::fuse
