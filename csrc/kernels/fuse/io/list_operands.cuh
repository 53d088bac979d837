// The calls of one launch of the lists kernel, and moving their operands to and from slots.
#pragma once

#include "kernels/fuse/io/elements.cuh"
#include "kernels/fuse/io/vectors.cuh"
#include "kernels/fuse/plan/list_blocks.h"

namespace fastops::fuse {

// A warp's part of one call, in one iteration.
struct ListTile {
  int call;
  int64_t first;  // Among the call's elements.
  int left;       // From there to the end of the block's chunk.
};

class ListOperands {
 public:
  // For the calls from `first_call` on.
  ListOperands(const Lists& lists, const ListBlocks& plan, int first_call);

  // Fills in what a specialized kernel knows of them.
  void describe(Specialization& known) const;

  int64_t total_numel() const;
  constexpr int call_count() const { return call_count_; }
  constexpr int first_block(int call) const { return first_blocks_[call]; }
  constexpr int64_t numel(int call) const { return numels_[call]; }

  FASTOPS_DEVICE int call_of(int block) const {
    int low = 0;
#pragma unroll 1
    for (int high = call_count_; high - low > 1;) {
      const int middle = (low + high) / 2;
      const bool is_later = first_blocks_[middle] <= block;
      low = is_later ? middle : low, high = is_later ? high : middle;
    }
    return low;
  }

  // Of part 0 or part 2. Inputs are there only after finish_own_staging().
  template <bool kAreOutputs>
  FASTOPS_DEVICE void move_scalars(int part, int call, const Slots<1>& slots, bool moves) const {
    for_operands(2 * part + kAreOutputs, call, [&](const Member& member, int width) {
      with_width(width, [&]<typename T>(T) {
        T* const slot = slots.own<T>(member.slot).address(0);
        if (moves) Element<sizeof(T)>::template move<kAreOutputs>(member, 0, slot);
      });
    });
  }

  // Inputs are there only after finish_inputs().
  template <bool kAreOutputs>
  FASTOPS_DEVICE void move_tile(const ListTile& tile, const Slots<kChannelElements>& slots) const {
    if constexpr (kIsSpecialized) {
      constexpr Specialization::Range kOwn =
          kAreOutputs ? kSpecialization.parts[1].outputs : kSpecialization.parts[1].inputs;
      unroll<kOwn.first, kOwn.end>([&](auto k) {
        constexpr Route kRoute = Route::with_number(kKnownGroup<k>.route);
        constexpr int kSlot = kSpecialization.members[k].slot;
        const Member member{data_of(tile.call, entries_[k]), kSlot, 0};
        move<kAreOutputs, kRoute.width, kRoute.vec_size, k>(member, tile, slots);
      });
    } else {
      for_operands(2 + kAreOutputs, tile.call, [&](const Member& member, int width) {
        if (vec_size_ == 8) {
          if (width == 2) return move<kAreOutputs, 2, 8>(member, tile, slots);
          return move<kAreOutputs, 1, 8>(member, tile, slots);
        }
        if (width == 4) return move<kAreOutputs, 4, 4>(member, tile, slots);
        if (width == 2) return move<kAreOutputs, 2, 4>(member, tile, slots);
        move<kAreOutputs, 1, 4>(member, tile, slots);
      });
    }
  }

 private:
  static constexpr int kGroups = 6;  // The inputs and the outputs of each part.

  // One word, for a single load.
  struct Entry {
    uint32_t word;

    static constexpr Entry of(int slot, int width, int tensor) {
      return {uint32_t(slot << 16 | width << 8 | tensor)};
    }
    constexpr int slot() const { return word >> 16; }
    constexpr int width() const { return word >> 8 & 0xff; }
    constexpr int tensor() const { return word & 0xff; }
  };

  FASTOPS_DEVICE char* data_of(int call, Entry entry) const {
    return static_cast<char*>(data_[call * tensors_per_call_ + entry.tensor()]);
  }

  template <typename F>
  FASTOPS_DEVICE void for_operands(int group, int call, F f) const {
#pragma unroll 1
    for (int k = starts_[group]; k < starts_[group + 1]; ++k) {
      const Entry entry = entries_[k];
      f(Member{data_of(call, entry), entry.slot(), 0}, entry.width());
    }
  }

  // A tensor that is misaligned, and a tile that ends inside a vector, go element by element.
  template <bool kIsOutput, int kWidth, int N, int kGroup = kAnyGroup>
  FASTOPS_DEVICE void move(Member member, const ListTile& place,
                           const Slots<kChannelElements>& slots) const {
    constexpr int kLength = kWarpSize * kChannelElements;
    member.data += place.first * kWidth;
    const int left = place.left;
    const FlatTile tile{0, left};
    if (reinterpret_cast<uintptr_t>(member.data) % (N * kWidth) || at_most(left, kLength) % N) {
      return move_elements<kIsOutput, kWidth, N>(flat_.addressing, member, slots, tile);
    }
    const bool has_next = left >= kListIterationLength + kLength;
    constexpr bool kMayPrefetch = !kIsOutput && kKnownGroup<kGroup>.prefetches;
    const int ahead = kMayPrefetch && prefetches_ && has_next ? kListIterationLength : 0;
    VectorMover<Bits<kWidth>, Path::kFlat, kChannelElements, N, FlatTile> mover(flat_, ahead, tile);
    mover.aim(member, slots);
    kIsOutput ? mover.write() : mover.read();
  }

  int call_count_, tensors_per_call_, vec_size_;
  bool prefetches_;
  int starts_[kGroups + 1];
  Entry entries_[kMaxTensors];
  OperandGroup flat_;
  int first_blocks_[kMaxListCalls + 1];
  int64_t numels_[kMaxListCalls];
  void* data_[kMaxListAddresses];
};

}  // namespace fastops::fuse
