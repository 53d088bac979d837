// The calls of one launch of the lists kernel, and moving their operands to and from slots.
#pragma once

#include <climits>

#include "kernels/core/layout.h"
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
  ListOperands(const Lists& lists, const ListBlocks& plan, int first_call)
      : call_count_(std::min(plan.calls_per_launch, lists.call_count - first_call)),
        tensors_per_call_(lists.tensors_per_call),
        vec_size_(plan.vec_size),
        prefetches_(plan.prefetches) {
    int count = 0;
    for (int group = 0; group < kGroups; ++group) {
      starts_[group] = count;
      for (int k = 0; k < lists.operand_count; ++k) {
        const Operand& x = lists.operands[k];
        if (2 * x.part + x.is_output != group) continue;
        const int slot = slot_offset(x.slot, x.is_per_row ? 1 : kChannelElements);
        entries_[count++] = slot << 16 | x.width << 8 | lists.tensor_of_operand[k];
      }
    }
    starts_[kGroups] = count;

    Layout flat;
    flat.append({INT_MAX, {1}});
    flat_ = {{}, Addressing(flat), INT_MAX, Divisor(1)};
    const bool has_elements = starts_[2] < starts_[4] || plan.memory.sum_count > 0;
    const int64_t chunk = plan.iterations * kListIterationLength;
    first_blocks_[0] = 0;
    for (int call = 0; call < call_count_; ++call) {
      numels_[call] = has_elements ? lists.numels[first_call + call] : 0;
      first_blocks_[call + 1] =
          first_blocks_[call] + std::max<int>(ceil_div(numels_[call], chunk), 1);
    }
    std::copy_n(lists.data + int64_t{first_call} * tensors_per_call_,
                call_count_ * tensors_per_call_, data_);
  }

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
    for_operands(2 + kAreOutputs, tile.call, [&](Member member, int width) {
      member.data += tile.first * width;
      if (vec_size_ == 8) {
        if (width == 2) return move<kAreOutputs, 2, 8>(member, tile.left, slots);
        return move<kAreOutputs, 1, 8>(member, tile.left, slots);
      }
      if (width == 4) return move<kAreOutputs, 4, 4>(member, tile.left, slots);
      if (width == 2) return move<kAreOutputs, 2, 4>(member, tile.left, slots);
      move<kAreOutputs, 1, 4>(member, tile.left, slots);
    });
  }

 private:
  static constexpr int kGroups = 6;  // The inputs and the outputs of each part.

  template <typename F>
  FASTOPS_DEVICE void for_operands(int group, int call, F f) const {
#pragma unroll 1
    for (int k = starts_[group]; k < starts_[group + 1]; ++k) {
      const uint32_t entry = entries_[k];
      char* const data = static_cast<char*>(data_[call * tensors_per_call_ + (entry & 0xff)]);
      f(Member{data, static_cast<int>(entry >> 16), 0}, entry >> 8 & 0xff);
    }
  }

  // A tensor that is misaligned, and a tile that ends inside a vector, go element by element.
  template <bool kIsOutput, int kWidth, int N>
  FASTOPS_DEVICE void move(const Member& member, int left,
                           const Slots<kChannelElements>& slots) const {
    constexpr int kLength = kWarpSize * kChannelElements;
    const FlatTile tile{0, left};
    if (reinterpret_cast<uintptr_t>(member.data) % (N * kWidth) || at_most(left, kLength) % N) {
      return move_elements<kIsOutput, kWidth, N>(flat_.addressing, member, slots, tile);
    }
    const bool has_next = left >= kListIterationLength + kLength;
    const int ahead = !kIsOutput && prefetches_ && has_next ? kListIterationLength : 0;
    VectorMover<Bits<kWidth>, Path::kFlat, kChannelElements, N, FlatTile> mover(flat_, ahead, tile);
    mover.aim(member, slots);
    kIsOutput ? mover.write() : mover.read();
  }

  int call_count_, tensors_per_call_, vec_size_;
  bool prefetches_;
  int starts_[kGroups + 1];
  uint32_t entries_[kMaxTensors];  // The slot, the width and the tensor, for a single load.
  OperandGroup flat_;
  int first_blocks_[kMaxListCalls + 1];
  int64_t numels_[kMaxListCalls];
  void* data_[kMaxListAddresses];
};

}  // namespace fastops::fuse
