// Where a warp keeps its slots in shared memory.
//
// A thread evaluates E elements at once, and each slot has room for all of them. It is cut into
// rows of 16 bytes a thread, so that a warp reads a row with no bank conflict:
//
//            thread 0    thread 1          thread 31
//   row 0  [ 0 1 2 3 ] [ 0 1 2 3 ]  ...  [ 0 1 2 3 ]      a float slot, with E = 8
//   row 1  [ 4 5 6 7 ] [ 4 5 6 7 ]  ...  [ 4 5 6 7 ]
//
// Eight elements of one byte fill half of a row. So a thread owns the same bytes whatever the
// dtype, and a slot can be reused for another dtype with no barrier.
//
// A specialized kernel has most slots in an array of the thread's own, with the same rows. It
// indexes that only by constants, so the compiler turns it into registers.
#pragma once

#include "kernels/core/vec.cuh"
#include "kernels/fuse/isa/specialization.h"
#include "kernels/fuse/thread/dispatch.cuh"

namespace fastops::fuse {

// Calls `f` with the Bits<> of a width.
template <typename F>
FASTOPS_DEVICE void with_width(int width, F&& f) {
  if (width == 2) return f(Bits<2>{});
  if (width == 4) return f(Bits<4>{});
  if (width == 1) return f(Bits<1>{});
  f(Bits<8>{});
}

template <typename F>
FASTOPS_DEVICE void with_width_of(DType dtype, F&& f) {
  with_width(width_of(dtype), f);
}

template <DType kDType, typename F>
FASTOPS_DEVICE void with_width_of(std::integral_constant<DType, kDType>, F&& f) {
  f(Bits<width_of(kDType)>{});
}

// A thread's part of a slot, whose elements are some Bits<>.
template <typename T, int E>
class Slot {
 public:
  static constexpr int kRowVecSize = std::min(E, kVecSizeOf<T>);

  FASTOPS_DEVICE explicit Slot(char* first, int threads = kWarpSize)
      : first_(reinterpret_cast<T*>(first)), threads_(threads) {}

  FASTOPS_DEVICE T* address(unsigned element) const {
    return first_ + element / kRowVecSize * kRowVecSize * threads_ + element % kRowVecSize;
  }

  FASTOPS_DEVICE bool is_in_registers() const { return kIsSpecialized && threads_ == 1; }

  // N elements that lie in one row. An array that is accessed in vectors of several sizes would
  // stay in memory, so registers are read and written word by word.
  template <int N = kRowVecSize>
  FASTOPS_DEVICE Vec<T, N> read(int first) const {
    if (!is_in_registers() || N * sizeof(T) < 4) return Vec<T, N>::load(address(first));
    Vec<T, N> values;
#pragma unroll
    for (int i = 0; i < values.kWords; ++i) values.words[i] = words_at(first)[i];
    return values;
  }

  template <int N>
  FASTOPS_DEVICE void write(int first, const Vec<T, N>& values) const {
    if (!is_in_registers() || N * sizeof(T) < 4) return values.store_shared(address(first));
#pragma unroll
    for (int i = 0; i < values.kWords; ++i) words_at(first)[i] = values.words[i];
  }

 private:
  FASTOPS_DEVICE uint32_t* words_at(int first) const {
    return reinterpret_cast<uint32_t*>(address(first));
  }

  T* first_;
  int threads_;  // That share a row.
};

struct alignas(kVectorBytes) RegisterSlots {
  uint32_t words[std::max(kSpecialization.register_end / kWarpSize / 4, 1)];
};

// All the slots of the calling thread's warp.
template <int E>
class Slots {
 public:
  FASTOPS_DEVICE explicit Slots(int bytes_per_warp)
      : own_(kept_in_register(start_of(threadIdx.x, bytes_per_warp))) {}

  // For a specialized kernel.
  FASTOPS_DEVICE Slots with(RegisterSlots& registers) const {
    Slots slots = *this;
    slots.registers_ = reinterpret_cast<char*>(registers.words);
    return slots;
  }

  FASTOPS_DEVICE Slots in_shared_memory() const {
    Slots slots = *this;
    slots.registers_ = nullptr;
    return slots;
  }

  // The same memory, for slots of another length.
  template <int kOther>
  FASTOPS_DEVICE explicit Slots(const Slots<kOther>& other)
      : own_(other.own_), registers_(other.registers_) {}

  template <typename T>
  FASTOPS_DEVICE Slot<T, E> own(int place) const {
    if constexpr (kIsSpecialized) {
      if (registers_ && place < kSpecialization.register_end) return specialized<T>(place);
    }
    return Slot<T, E>(own_ + place);
  }

  // The `place` for which own() gives the address `offset` bytes into shared memory.
  FASTOPS_DEVICE int place_of(int offset) const { return shared_memory<char>() + offset - own_; }

  template <typename T>
  FASTOPS_DEVICE Slot<T, E> of_neighbour(int distance, int place) const {
    return own<T>(place + distance * kVectorBytes);
  }

  // Of any thread of the block.
  template <typename T>
  static FASTOPS_DEVICE Slot<T, E> of_thread(unsigned thread, int bytes_per_warp, int place) {
    return Slot<T, E>(start_of(thread, bytes_per_warp) + place);
  }

 private:
  template <typename T>
  FASTOPS_DEVICE Slot<T, E> specialized(int place) const {
    int staging = -1;
    unroll<0, kMaxTensors>([&](auto k) {
      constexpr Specialization::Member kMember = kSpecialization.members[k];
      if constexpr (kMember.stays) staging = place == kMember.slot ? kMember.staging : staging;
    });
    if (staging >= 0) return Slot<T, E>(own_ + staging);
    const int row = place / (kWarpSize * kVectorBytes);
    return Slot<T, E>(registers_ + row * kVectorBytes + place % kVectorBytes, /*threads=*/1);
  }

  static FASTOPS_DEVICE char* start_of(unsigned thread, int bytes_per_warp) {
    return shared_memory<char>() + thread / kWarpSize * bytes_per_warp +
           thread % kWarpSize * kVectorBytes;
  }

  template <int>
  friend class Slots;

  char* own_;
  char* registers_ = nullptr;
};

}  // namespace fastops::fuse
