// The operands as a kernel reads them from its parameters, and where their elements are.
//
// Which operand a warp is moving is known only at run time, so each of these fields costs it a load
// from the constant cache. They are therefore packed in pairs of words, and operands with the same
// strides form a group that shares its index arithmetic.
#pragma once

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/core/indexer.cuh"
#include "kernels/fuse/plan/plan.h"

namespace fastops::fuse {

// A kind of transfer. Each has code of its own, which one jump reaches.
struct Route {
  Path path;
  int width;  // 0 for packed bits.
  int vec_size;

  static constexpr int kCount = 7 * 5 * 2;

  constexpr int number() const {
    return (static_cast<int>(path) * 5 + std::bit_width(unsigned(width))) * 2 + vec_size / 8;
  }
  static constexpr Route with_number(int number) {
    return {Path(number / 10), (1 << number / 2 % 5) / 2, number % 2 ? 8 : 4};
  }
};

class Addressing : Indexer<int, 1, kMaxPieceRank> {
 public:
  using Indexer::Indexer;

  FASTOPS_DEVICE bool is_flat() const { return linear_stride() == 1 && is_linear(); }

  // Turns elements' numbers into their offsets. An absent term costs less here than a branch.
  template <int kCount>
  FASTOPS_DEVICE void find(int (&numbers)[kCount]) const {
    Result offsets[kCount];
    add_offsets</*kBranchless=*/true>(numbers, offsets);
#pragma unroll
    for (int i = 0; i < kCount; ++i) numbers[i] = offsets[i].of[0];
  }
};

struct Member {
  char* data;
  int slot;       // A slot_offset().
  int first_bit;  // For packed bits, whose `data` is a word's address.
};

struct OperandGroup {
  struct alignas(8) Head {
    uint32_t route_and_members;  // A byte each: the route, the first member, and the end.
    uint32_t prefetch_distance;

    constexpr int route() const { return route_and_members & 0xff; }
    constexpr int first() const { return route_and_members >> 8 & 0xff; }
    constexpr int end() const { return route_and_members >> 16; }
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

struct Operands {
  Operands(const Problem& problem, const Plan& plan) {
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

    const auto choose_flat = [&](Phase from, Phase to, FlatGroup& flat) {
      const int other_width = plan.vec_size == 8 ? 1 : plan.is_wide ? 8 : -1;
      for (const int width : {kVectorBytes / plan.vec_size, other_width}) {
        for (int k = 0; k < problem.operand_count && flat.count < flat.kMaxMembers; ++k) {
          const bool is_flat = plan.operands[k].path == Path::kFlat;
          if (kinds[k].first != from || !is_flat || problem.operands[k].width != width) continue;
          kinds[k].first = to;
          flat.width = width;
          ++flat.count;
        }
        if (flat.count) return;
      }
    };
    choose_flat(kStaged, kFlatInput, flat_inputs);
    choose_flat(kOutput, kFlatOutput, flat_outputs);

    bool is_placed[kMaxTensors] = {};
    uint32_t member_count = 0;
    const auto place = [&](int k) {
      const Operand& x = problem.operands[k];
      is_placed[k] = true;
      members[member_count++] = {
          static_cast<char*>(x.data) + (x.width ? x.offset * x.width : x.offset / 32 * 4),
          plan.slots.offset_of(x.slot, x.is_per_row), static_cast<int>(x.offset % 32)};
    };
    for (const Phase phase :
         {kFlatInput, kStaged, kAwaited, kInvariant, kFlatOutput, kOutput, kAccumulated}) {
      if (phase == kStaged) first_other_input = group_count;
      if (phase == kInvariant) varying_groups = group_count;
      if (phase == kFlatOutput) input_groups = group_count;
      if (phase == kOutput) first_other_output = group_count;
      if (phase == kAccumulated) first_accumulator = group_count;
      for (int leader = 0; leader < problem.operand_count; ++leader) {
        if (is_placed[leader] || kinds[leader].first != phase) continue;
        const uint32_t first = member_count;
        const Layout& layout = plan.operands[leader].layout;
        for (int k = leader; k < problem.operand_count; ++k) {
          const OperandPlan& own = plan.operands[k];
          if (kinds[k] != kinds[leader] || !are_alike(layout, own.layout)) continue;
          if (own.path != Path::kInterleaved) place(k);
          if (own.odd) place(k), place(*own.odd);
        }
        groups[group_count++] = {{kinds[leader].second | first << 8 | member_count << 16,
                                  static_cast<uint32_t>(plan.operands[leader].prefetch_distance)},
                                 Addressing(layout),
                                 static_cast<int>(layout.extent(0)),
                                 Divisor(layout[0].size)};
        if (phase == kFlatInput || phase == kFlatOutput) {
          FlatGroup& flat = phase == kFlatInput ? flat_inputs : flat_outputs;
          flat.group = groups[group_count - 1];
          std::copy_n(members + first, flat.count, flat.members);
        }
      }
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
