// Moves a tile of some operands between global memory and their slots.
#pragma once

#include "kernels/fuse/dispatch.cuh"
#include "kernels/fuse/elements.cuh"
#include "kernels/fuse/vectors.cuh"

namespace fastops::fuse {

template <bool kIsOutput, int E>
FASTOPS_DEVICE void move_group(const Group& group, const Member* members, const Slots<E>& slots,
                               const Tile& tile) {
  const Group::Head head = group.head;
  const auto for_members = [&](auto f) {
    int k = head.first();
#pragma unroll 1
    do {
      f(members[k]);
    } while (++k < head.end());
  };
  dispatch<Route::kCount>(head.route(), [&](auto number) {
    constexpr Route kRoute = Route::with_number(number);
    constexpr Path kPath = kRoute.path;
    constexpr int kWidth = kRoute.width, N = kRoute.lanes;
    using Mover = VectorMover<Bits<std::max(kWidth, 1)>, kPath, E, N>;
    if constexpr (!is_possible(kPath, kWidth, N, kIsOutput)) {
      __builtin_unreachable();
    } else if constexpr (kPath == Path::kElements) {
      for_members([&](const Member& member) {
        move_elements<kIsOutput, kWidth, (kWidth % 8 ? 8 : 4)>(group.addressing, member, slots,
                                                               tile, N, tile.first);
      });
    } else if constexpr (kPath == Path::kShifted) {
      // Sharing its offsets would take more registers than a thread has.
      for_members([&](const Member& member) {
        Mover mover(group, head.ahead, tile);
        mover.aim(member, slots);
        mover.read();
      });
    } else {
      Mover mover(group, kIsOutput ? 0 : head.ahead, tile);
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

// The last few elements of a piece, which are in no vector.
template <bool kIsOutput, int E>
FASTOPS_DEVICE void move_tail(const Group& group, const Member* members, const Slots<E>& slots,
                              const Tile& tile) {
  const Route route = Route::with_number(group.head.route());
  const int begin = at_least(tile.end & -kWholeElements, tile.first);
#pragma unroll 1
  for (int k = group.head.first(); k < group.head.end(); ++k) {
    const auto move = [&]<int kWidth>(std::integral_constant<int, kWidth>) {
      move_elements<kIsOutput, kWidth, 1>(group.addressing, members[k], slots, tile, route.lanes,
                                          begin);
    };
    if (route.width == 0) {
      move(std::integral_constant<int, 0>{});
    } else {
      with_width(route.width,
                 [&](auto bits) { move(std::integral_constant<int, sizeof(bits)>{}); });
    }
  }
}

// Moves the groups from `first` to `end`. Inputs are there only after finish_own_staging().
template <bool kAreOutputs, int E>
FASTOPS_DEVICE void move_operands(const Operands& operands, int first, int end,
                                  const Slots<E>& slots, const Tile& tile, bool has_tail) {
#pragma unroll 1
  for (int g = first; g < end; ++g)
    move_group<kAreOutputs>(operands.groups[g], operands.members, slots, tile);
  if (!has_tail) return;
#pragma unroll 1
  for (int g = first; g < end; ++g)
    move_tail<kAreOutputs>(operands.groups[g], operands.members, slots, tile);
}

}  // namespace fastops::fuse
