// Moves the operands that have one value for each channel, between global memory and scalar slots.
#pragma once

#include "kernels/fuse/io/elements.cuh"
#include "kernels/fuse/thread/channel_tile.cuh"

namespace fastops::fuse {

class ChannelOperands {
 public:
  ChannelOperands(const Problem& problem, const ChannelBlocks& blocks);

  // Inputs are there only after finish_own_staging(). The whole warp must call this.
  template <bool kAreOutputs>
  FASTOPS_DEVICE void move(int part, const Channel& channel, const Slots<1>& slots) const {
    int coordinates[kMaxPieceRank], rest = channel.number;
    // A bit for each way in which an earlier thread may have the same element.
    unsigned repeats = channel.copy ? kAlways : 0;
#pragma unroll
    for (int d = 0; d < kMaxPieceRank; ++d) {
      const DivMod divided = sizes_[d].divmod(rest);
      rest = divided.quotient, coordinates[d] = divided.remainder;
      repeats |= at_most(divided.remainder, 1) << d;
    }
    // Every copy of a channel has its own partial sums. Any other output has a single writer,
    // since it may overwrite an input.
    const unsigned obstacles = !channel.exists ? kAlways : kAreOutputs && part == 0 ? repeats : 0;
    const int start = kAreOutputs && part > 0 ? channel.copy : 0;
#pragma unroll 1
    for (int k = starts_[part + kAreOutputs]; k < starts_[part + kAreOutputs + 1]; ++k) {
      const Entry& entry = entries_[k];
      int offset = start;
#pragma unroll
      for (int d = 0; d < kMaxPieceRank; ++d) offset += coordinates[d] * entry.strides[d];
      const bool moves = !(obstacles & entry.broadcast_axes);
      with_element(entry.width, [&]<int kWidth>(Element<kWidth> element) {
        auto* const slot = slots.own<typename Element<kWidth>::T>(entry.member.slot).address(0);
        element.template move_any<kAreOutputs>(entry.member, offset, slot, moves);
      });
    }
  }

 private:
  static constexpr int kLists = 4;  // The inputs and the outputs of part 0, and then of part 2.
  static constexpr unsigned kAlways = 1 << kMaxPieceRank;

  struct Entry {
    Member member;
    int width;
    unsigned broadcast_axes = kAlways;
    int strides[kMaxPieceRank] = {};
  };

  int starts_[kLists + 1];
  Divisor sizes_[kMaxPieceRank];
  Entry entries_[kMaxTensors];
};

}  // namespace fastops::fuse
