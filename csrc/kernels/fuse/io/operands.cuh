// The operands as a kernel reads them from its parameters, and where their elements are.
//
// Which operand a warp is moving is known only at run time, so each of these fields costs it a load
// from the constant cache. They are therefore packed in pairs of words, and operands with the same
// strides form a group that shares its index arithmetic.
#pragma once

#include "kernels/fuse/isa/program.h"
#include "kernels/fuse/isa/route.h"
#include "kernels/fuse/thread/addressing.cuh"

namespace fastops::fuse {

struct Plan;
struct Problem;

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

    static constexpr Head of(uint32_t route, uint32_t first, uint32_t end, uint32_t edge_route,
                             uint32_t prefetch_distance) {
      return {route | first << 8 | end << 16 | edge_route << 24, prefetch_distance};
    }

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
  Operands(const Problem& problem, const Plan& plan, ProgramPart* parts = nullptr);

  // Where each phase starts or ends in `groups`, which has the flat groups too.
  int first_other_input, varying_groups, input_groups;
  int first_other_output, first_accumulator, group_count = 0;
  FlatGroup flat_inputs, flat_outputs;
  Member members[kMaxTensors];
  OperandGroup groups[kMaxTensors];
};

}  // namespace fastops::fuse
