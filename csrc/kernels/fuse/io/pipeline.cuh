// How a specialized kernel takes a tile through one of its parts.
//
// An operand moves between global memory and registers, unless it is staged in shared memory:
//  - In a loop, the next tile's inputs are copied there while the steps run, and hold no register
//    meanwhile.
//  - Where threads move each other's elements, that is where they exchange them.
#pragma once

#include "kernels/fuse/io/transfer.cuh"

namespace fastops::fuse {

constexpr int kStagingBytes = kSpecialization.staging_bytes;

// Calls f(its slot, its staging area, a row of those) for each member of a group.
template <int kGroup, int E, typename F>
FASTOPS_DEVICE void for_rows_of_members(const Slots<E>& slots, F f) {
  constexpr Specialization::Range kMembers = kKnownGroup<kGroup>.members;
  unroll<kMembers.first, kMembers.end>([&](auto k) {
    constexpr Specialization::Member kMember = kSpecialization.members[k];
    using T = Bits<std::min(kMember.bytes, kVectorBytes)>;
    constexpr int kRows = kMember.bytes / sizeof(T);
    const Slots<kRows> own(slots);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      f(own.template own<T>(kMember.slot), own.in_shared_memory().template own<T>(kMember.staging),
        row);
    }
  });
}

template <bool kIsOutput, bool kIsStaged, int kGroup, int E, typename Tile>
FASTOPS_DEVICE void move_known_group(auto route, const Operands& operands, const Slots<E>& slots,
                                     const Tile& tile) {
  constexpr int kFirst = kKnownGroup<kGroup>.members.first;
  constexpr int kCount = kKnownGroup<kGroup>.members.end - kFirst;
  Member members[kCount];
  unroll<0, kCount>([&](auto k) {
    constexpr Specialization::Member kMember = kSpecialization.members[kFirst + k];
    members[k] = operands.members[kFirst + k];
    members[k].slot = kIsStaged ? kMember.staging : kMember.slot;
    assume((members[k].data != nullptr) == kMember.has_memory);
  });
  const OperandGroup& group = operands.groups[kGroup];
  constexpr bool kPrefetches = kKnownGroup<kGroup>.prefetches;
  const auto head =
      OperandGroup::Head::of(0, 0, kCount, 0, kPrefetches ? group.head.prefetch_distance : 0);
  move_group<kIsOutput, kGroup>(route, group, head, members,
                                kIsStaged ? slots.in_shared_memory() : slots, tile);
}

// Calls f(a group's number, its route in this tile) for each of some groups.
template <int kFirst, int kEnd, typename Tile, typename F>
FASTOPS_DEVICE void for_routes(const Tile& tile, F f) {
  unroll<kFirst, kEnd>([&](auto group) {
    constexpr Specialization::Group kKnown = kKnownGroup<group>;
    if constexpr (kKnown.edge_route != kKnown.route) {
      if (tile.is_edge()) return f(group, std::integral_constant<int, kKnown.edge_route>());
    }
    f(group, std::integral_constant<int, kKnown.route>());
  });
}

template <int kGroup, int E, typename Tile>
FASTOPS_DEVICE void prefetch_bits(const Operands& operands, const Slots<E>& slots,
                                  const Tile& tile) {
  constexpr Specialization::Group kKnown = kKnownGroup<kGroup>;
  constexpr Route kRoute = Route::with_number(kKnown.route);
  VectorMover<uint8_t, kRoute.path, E, kRoute.vec_size, Tile, kGroup> mover(operands.groups[kGroup],
                                                                            0, tile);
  unroll<kKnown.members.first, kKnown.members.end>(
      [&](auto k) { mover.aim(operands.members[k], slots), mover.prefetch_bits(); });
}

// Starts to copy the inputs that are staged. A thread has too few packed bits for such a copy, so
// a loop prefetches those.
template <int kPart, int E, typename Tile>
FASTOPS_DEVICE void start_inputs(const Operands& operands, const Slots<E>& slots,
                                 const Tile& tile) {
  constexpr Specialization::Range kGroups = kSpecialization.parts[kPart].inputs;
  for_routes<kGroups.first, kGroups.end>(tile, [&](auto group, auto route) {
    if constexpr (kKnownGroup<group>.is_staged != 0) {
      move_known_group<false, true, group>(route, operands, slots, tile);
    } else if constexpr (kSpecialization.parts[kPart].is_loop &&
                         Route::with_number(route).width == 0) {
      prefetch_bits<group>(operands, slots, tile);
    }
  });
}

// Brings all inputs to their slots.
template <int kPart, int E, typename Tile>
FASTOPS_DEVICE void take_inputs(const Operands& operands, const Slots<E>& slots, const Tile& tile) {
  constexpr Specialization::Range kGroups = kSpecialization.parts[kPart].inputs;
  for_routes<kGroups.first, kGroups.end>(tile, [&](auto group, auto route) {
    if constexpr (!kKnownGroup<group>.is_staged) {
      // Out of bounds, a slot would otherwise keep its old value, and so a register all the time.
      for_rows_of_members<group>(slots,
                                 [](auto own, auto, int row) { own.template write<1>(row, {}); });
      move_known_group<false, false, group>(route, operands, slots, tile);
    }
  });
  finish_inputs();
  unroll<kGroups.first, kGroups.end>([&](auto group) {
    if constexpr (kKnownGroup<group>.is_staged != 0) {
      for_rows_of_members<group>(
          slots, [](auto own, auto staged, int row) { own.write(row, staged.read(row)); });
    }
  });
}

template <int kPart, int E, typename Tile>
FASTOPS_DEVICE void write_outputs(const Operands& operands, const Slots<E>& slots,
                                  const Tile& tile) {
  constexpr Specialization::Range kGroups = kSpecialization.parts[kPart].outputs;
  for_routes<kGroups.first, kGroups.end>(tile, [&](auto group, auto route) {
    constexpr bool kIsStaged = Route::with_number(route).path == Path::kElements;
    if constexpr (kIsStaged) {
      for_rows_of_members<group>(
          slots, [](auto own, auto staged, int row) { staged.write(row, own.read(row)); });
    }
    move_known_group<true, kIsStaged, group>(route, operands, slots, tile);
  });
}

// Runs a part on `tile`, and if it is a loop, again for as long as `advance(tile)` finds another
// one.
template <int kPart, int E, typename Tile, typename Evaluate, typename Advance>
FASTOPS_DEVICE void run_tiles(const Operands& operands, const Slots<E>& slots, Tile& tile,
                              Evaluate evaluate, Advance advance) {
  constexpr bool kIsLoop = kSpecialization.parts[kPart].is_loop;
  // Staged outputs borrow the inputs' staging area.
  constexpr bool kStartsEarly = !kSpecialization.parts[kPart].has_staged_outputs;
  if constexpr (kStartsEarly) start_inputs<kPart>(operands, slots, tile);
  bool has_next;
#pragma unroll 1
  do {
    if constexpr (!kStartsEarly) start_inputs<kPart>(operands, slots, tile);
    take_inputs<kPart>(operands, slots, tile);
    const Tile current = tile;
    has_next = kIsLoop && advance(tile);
    if (kStartsEarly && has_next) start_inputs<kPart>(operands, slots, tile);
    evaluate(PartNumber<kPart>(), current);
    write_outputs<kPart>(operands, slots, current);
  } while (has_next);
}

}  // namespace fastops::fuse
