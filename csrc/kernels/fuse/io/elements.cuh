// Gathers and scatters an operand's elements, between global memory and its slot.
#pragma once

#include "kernels/fuse/io/operands.cuh"
#include "kernels/fuse/thread/slots.cuh"
#include "kernels/fuse/thread/tile.cuh"

namespace fastops::fuse {

// One element of global memory. A width of 0 is that of packed bits.
template <int kWidth>
struct Element {
  using T = Bits<std::max(kWidth, 1)>;

  static FASTOPS_DEVICE T read(const Member& operand, unsigned offset) {
    if constexpr (kWidth > 0) return reinterpret_cast<const T*>(operand.data)[offset];
    const unsigned bit = operand.first + offset;
    return operand.data[bit / 8] >> bit % 8 & 1;
  }

  static FASTOPS_DEVICE void write(const Member& operand, unsigned offset, T value) {
    if constexpr (kWidth > 0) {
      reinterpret_cast<T*>(operand.data)[offset] = value;
    } else {
      const unsigned bit = operand.first + offset;
      uint32_t* word = reinterpret_cast<uint32_t*>(operand.data) + bit / 32;
      value ? atomic_or(word, 1u << bit % 32) : atomic_and(word, ~(1u << bit % 32));
    }
  }

  // Inputs of a word or more need finish_own_staging().
  template <bool kIsOutput>
  static FASTOPS_DEVICE void move(const Member& operand, unsigned offset, T* in_slot) {
    if constexpr (kIsOutput) {
      write(operand, offset, *in_slot);
    } else if constexpr (kWidth < 4) {
      *in_slot = read(operand, offset);
    } else {
      start_staging</*kThroughL1=*/true, kWidth>(in_slot,
                                                 reinterpret_cast<const T*>(operand.data) + offset);
    }
  }

  // The same if `is_in_bounds`, for an operand that may have no memory. The whole warp must call
  // it.
  template <bool kIsOutput>
  static FASTOPS_DEVICE void move_any(const Member& operand, unsigned offset, T* in_slot,
                                      bool is_in_bounds) {
    if (kWidth != (kIsOutput ? 1 : 4) || operand.data) {
      if (is_in_bounds) move<kIsOutput>(operand, offset, in_slot);
    } else if constexpr (kIsOutput) {
      assert_in_range(!(is_in_bounds && *in_slot));
    } else {
      *in_slot = operand.first + offset;
    }
  }
};

// Calls `f` with the Element<> of a width.
template <typename F>
FASTOPS_DEVICE void with_element(int width, F f) {
  if (width == 0) return f(Element<0>{});
  with_width(width, [&](auto bits) { f(Element<sizeof(bits)>{}); });
}

// So that accesses coalesce, neighbouring threads move neighbouring elements, and not their own: N
// threads move each vector of the thread that owns it. Inputs arrive only after finish_inputs().
template <bool kIsOutput, int kWidth, int N, int E, typename Tile>
FASTOPS_DEVICE void move_elements(const Addressing& addressing, const Member& operand,
                                  const Slots<E>& slots, const Tile& tile) {
  const Share own = tile.template share<N>();
  using T = typename Element<kWidth>::T;
  constexpr int kVectors = E / N, kBatch = std::max(kWidth % 8 ? 8 : 4, kVectors),
                kOwnersPerPass = kWarpSize / N;
  const unsigned thread = fresh_thread_index() % kWarpSize, e = thread % N;
  const bool is_flat = addressing.is_flat();
  sync_warp();
#pragma unroll 1
  for (int pass = 0; pass < N; pass += kBatch / kVectors) {
    const int first_owner = pass * kOwnersPerPass + thread / N;
    T* const first_place =
        slots.template of_neighbour<T>(first_owner - thread, operand.slot).address(e);
    const auto in_slot = [&](int i) {
      char* const of_owner =
          reinterpret_cast<char*>(first_place) + i / kVectors * kOwnersPerPass * kVectorBytes;
      return Slot<T, E>(of_owner).address(i % kVectors * N);
    };
    int offsets[kBatch];
    bool in_bounds[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; i += kVectors) {
      const int owner = first_owner + i / kVectors * kOwnersPerPass;
      const int first = shuffle(own.first, owner) + e, left = shuffle(own.left, owner) - e;
#pragma unroll
      for (int vector = 0; vector < kVectors; ++vector) {
        offsets[i + vector] = first + tile.template distance<N>(vector);
        in_bounds[i + vector] = tile.template distance<N>(vector) < left;
      }
    }
    if (!is_flat) addressing.find(offsets);
    if constexpr (!kIsOutput && kWidth >= 4) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (in_bounds[i]) Element<kWidth>::template move<false>(operand, offsets[i], in_slot(i));
      }
    } else {
      T values[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (in_bounds[i])
          values[i] = kIsOutput ? *in_slot(i) : Element<kWidth>::read(operand, offsets[i]);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (!in_bounds[i]) continue;
        kIsOutput ? Element<kWidth>::write(operand, offsets[i], values[i])
                  : void(*in_slot(i) = values[i]);
      }
    }
  }
  if constexpr (kIsOutput) sync_warp();
}

}  // namespace fastops::fuse
