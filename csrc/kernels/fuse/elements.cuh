// Moves an operand's elements one by one between global memory and its slot. Neighbouring threads
// take neighbouring elements, whoever's they are, so that their accesses coalesce.
#pragma once

#include "kernels/fuse/operands.cuh"
#include "kernels/fuse/slots.cuh"

namespace fastops::fuse {

FASTOPS_DEVICE uint8_t bit_in(const char* bits, unsigned bit) {
  return bits[bit / 8] >> bit % 8 & 1;
}

FASTOPS_DEVICE void set_bit(char* bits, unsigned bit, bool value) {
  uint32_t* word = reinterpret_cast<uint32_t*>(bits) + bit / 32;
  value ? atomic_or(word, 1u << bit % 32) : atomic_and(word, ~(1u << bit % 32));
}

// From `begin` to the tile's end. A width of 0 is that of packed bits.
template <bool kIsOutput, int kWidth, int kBatch, int E>
FASTOPS_DEVICE void move_elements(const Addressing& addressing, const Member& operand,
                                  const Slots<E>& slots, const Tile& tile, int lanes, int begin) {
  using T = Bits<std::max(kWidth, 1)>;
  T* data = reinterpret_cast<T*>(operand.data);
  const int end = at_most(tile.first + E * kWarpSize, tile.end);
  sync_warp();
#pragma unroll 1
  for (int start = copy_of(begin) + slots.thread(); start < end; start += kBatch * kWarpSize) {
    // A batch starts at a multiple of its length, so `vector` stays within the warp.
    const auto in_slot = [&](int i) {
      const unsigned own = start - tile.first,
                     vector = own / lanes % kWarpSize + i % lanes * (kWarpSize / lanes);
      const int element = (own / lanes / kWarpSize + i / lanes) * lanes + own % lanes;
      return slots.template of_thread<T>(vector, operand.slot).address(element);
    };
    int offsets[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) offsets[i] = start + i * kWarpSize;
    addressing.find(offsets);
    T values[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const unsigned bit = operand.first_bit + offsets[i];
      if (start + i * kWarpSize >= end) continue;
      values[i] = kIsOutput ? *in_slot(i) : kWidth ? data[offsets[i]] : bit_in(operand.data, bit);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (start + i * kWarpSize >= end) continue;
      if constexpr (kIsOutput && kWidth == 0) {
        set_bit(operand.data, operand.first_bit + offsets[i], values[i]);
      } else {
        (kIsOutput ? data[offsets[i]] : *in_slot(i)) = values[i];
      }
    }
  }
  sync_warp();
}

}  // namespace fastops::fuse
