// Moves a tile of some operands between global memory and their slots.
#pragma once

#include "kernels/fuse/io/elements.cuh"
#include "kernels/fuse/io/vectors.cuh"
#include "kernels/fuse/thread/dispatch.cuh"

namespace fastops::fuse {

template <bool kIsOutput, int kWidth, int kGroup, typename Tile, typename ForMembers>
FASTOPS_DEVICE void move_row_values(const OperandGroup& group, const Slots<1>& slots,
                                    const Tile& tile, ForMembers for_members) {
  using T = typename Element<kWidth>::T;
  int offsets[] = {tile.segment()};
  constexpr Specialization::Group kKnown = kKnownGroup<kGroup>;
  const bool is_flat = kIsSpecialized ? kKnown.is_flat : group.addressing.is_flat();
  if (!is_flat) group.addressing.find<kKnown.rank>(offsets);
  const unsigned offset = offsets[0], later = offset + group.head.prefetch_distance;
  // The test goes inside the loop. Around it, nvcc could not prove the loop uniform across the
  // warp, and would spend registers on every loop counter of the kernel, and spill.
  const bool moves = tile.template moves_row_values<kIsOutput>();
  constexpr bool kPrefetches = !kIsOutput && kWidth >= 4 && kKnown.prefetches;
  for_members([&](const Member& member) {
    T* const slot = slots.own<T>(member.slot).address(0);
    Element<kWidth>::template move_any<kIsOutput>(member, offset, slot, moves);
    if constexpr (kPrefetches) {
      if (later < group.extent && member.data)
        prefetch(reinterpret_cast<const T*>(member.data) + later);
    }
  });
}

template <bool kIsOutput, int kGroup = kAnyGroup, typename RouteNumber, int E, typename Tile>
FASTOPS_DEVICE void move_group(RouteNumber route, const OperandGroup& group,
                               const OperandGroup::Head head, const Member* members,
                               const Slots<E>& slots, const Tile& tile) {
  const auto for_members = [&](auto f) {
    int k = head.first();
#pragma unroll(kIsSpecialized ? kMaxTensors : 1)
    do {
      f(members[k]);
    } while (++k < head.end());
  };
  dispatch<Route::kCount>(route, [&](auto number) {
    constexpr Route kRoute = Route::with_number(number);
    constexpr Path kPath = kRoute.path;
    constexpr int kWidth = kRoute.width, N = kRoute.vec_size;
    using Mover = VectorMover<Bits<std::max(kWidth, 1)>, kPath, E, N, Tile, kGroup>;
    constexpr bool kIsOfOtherKernel = kPath == Path::kPerRow ? !Tile::kHasRows || Tile::kHasChannels
                                      : Tile::kHasRows       ? kPath == Path::kInterleaved
                                                             : kPath == Path::kShifted && kIsOutput;
    if constexpr (!is_possible(kPath, kWidth, N, kIsOutput) || kIsOfOtherKernel) {
      __builtin_unreachable();
    } else if constexpr (kPath == Path::kPerRow) {
      move_row_values<kIsOutput, kWidth, kGroup>(group, Slots<1>(slots), tile, for_members);
    } else if constexpr (kPath == Path::kElements) {
      for_members([&](const Member& member) {
        move_elements<kIsOutput, kWidth, N>(group.addressing, member, slots, tile);
      });
    } else if constexpr (kPath == Path::kInterleaved) {
      Mover mover(group, kIsOutput ? 0 : head.prefetch_distance, tile);
#pragma unroll(kIsSpecialized ? kMaxTensors : 1)
      for (int k = head.first(); k < head.end(); k += 2) {
        mover.aim(members[k], slots);
        const auto odd = slots.template own<Bits<kWidth>>(members[k + 1].slot);
        kIsOutput ? mover.write_pairs(odd) : mover.read_pairs(odd);
      }
    } else if constexpr (kPath == Path::kShifted) {
      // Sharing the offsets among the members would take more registers than a thread has.
      for_members([&](const Member& member) {
        Mover mover(group, head.prefetch_distance, tile);
        mover.aim(member, slots);
        if constexpr (kIsOutput) {
          mover.write_shifted();
        } else {
          mover.read();
        }
      });
    } else if constexpr (kPath == Path::kNoMemory) {
      for_members([&](const Member& member) {
        Mover mover(group, 0, tile);
        mover.aim(member, slots);
        kIsOutput ? mover.assert_none() : mover.fill_with_offsets();
      });
    } else {
      Mover mover(group, kIsOutput ? 0 : head.prefetch_distance, tile);
      for_members([&](const Member& member) {
        mover.aim(member, slots);
        if constexpr (kWidth == 0) {
          kIsOutput ? mover.write_bits() : mover.read_bits();
        } else {
          kIsOutput ? mover.write() : mover.read();
        }
      });
    }
  });
}

template <bool kIsOutput, typename Word, int E, typename Tile>
FASTOPS_DEVICE void move_flat(const FlatGroup& flat, const Slots<E>& slots, const Tile& tile) {
  const auto move = [&]<typename T>(T) {
    using Mover = VectorMover<T, Path::kFlat, E, std::clamp(kVecSizeOf<T>, 4, 8), Tile>;
    Mover mover(flat.group, kIsOutput ? 0 : flat.group.head.prefetch_distance, tile);
#pragma unroll
    for (int k = 0; k < FlatGroup::kMaxMembers; ++k) {
      if (k > 0 && k >= flat.count) break;
      mover.aim(flat.members[k], slots);
      kIsOutput ? mover.write() : mover.read();
    }
  };
  if constexpr (sizeof(Word) == 8) {
    if (flat.width == 8) return move(Bits<8>{});
  }
  if (flat.width == 2) return move(Bits<2>{});
  if (flat.width == 4) return move(Bits<4>{});
  if (flat.width == 1) return move(Bits<1>{});
}

// Moves the groups from `first` to `end`. Inputs are there only after finish_inputs().
template <bool kAreOutputs, int E, typename Tile>
FASTOPS_DEVICE void move_operands(const Operands& operands, int first, int end,
                                  const Slots<E>& slots, const Tile& tile) {
#pragma unroll 1
  for (int g = first; g < end; ++g) {
    const OperandGroup::Head head = operands.groups[g].head;
    const int route = tile.is_edge() ? head.edge_route() : head.route();
    move_group<kAreOutputs>(route, operands.groups[g], head, operands.members, slots, tile);
  }
}

// The same for one element a thread, from `first_element` on, which is element 0 of the thread's
// slots. A packed bit is set by an atomic, since another warp may store other bytes of its word.
template <bool kAreOutputs, int E>
FASTOPS_DEVICE void move_scalars(const Operands& operands, int first, int end,
                                 const Slots<E>& slots, int first_element, int numel) {
  const int number = first_element + fresh_thread_index() % kWarpSize;
#pragma unroll 1
  for (const OperandGroup* group = operands.groups + first; group < operands.groups + end;
       ++group) {
    const int width = Route::with_number(group->head.route()).width;
    int offsets[] = {number};
    group->addressing.find(offsets);
#pragma unroll 1
    for (int k = group->head.first(); k < group->head.end(); ++k) {
      const Member& member = operands.members[k];
      with_element(width, [&]<int kWidth>(Element<kWidth> element) {
        auto* const slot = slots.template own<typename Element<kWidth>::T>(member.slot).address(0);
        element.template move_any<kAreOutputs>(member, offsets[0], slot, number < numel);
      });
    }
  }
}

// A thread may have started copies into its neighbours' slots.
FASTOPS_DEVICE void finish_inputs() {
  finish_own_staging();
  sync_warp();
}

}  // namespace fastops::fuse
