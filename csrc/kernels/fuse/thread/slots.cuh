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
#pragma once

#include "kernels/core/vec.cuh"

namespace fastops::fuse {

// Calls `f` with the Bits<> of a width.
template <typename F>
FASTOPS_DEVICE void with_width(int width, F&& f) {
  if (width == 2) return f(Bits<2>{});
  if (width == 4) return f(Bits<4>{});
  if (width == 1) return f(Bits<1>{});
  f(Bits<8>{});
}

// A thread's part of a slot, whose elements are some Bits<>.
template <typename T, int E>
class Slot {
 public:
  static constexpr int kRowVecSize = std::min(E, kVecSizeOf<T>);

  FASTOPS_DEVICE explicit Slot(char* first) : first_(reinterpret_cast<T*>(first)) {}

  FASTOPS_DEVICE T* address(unsigned element) const {
    return first_ + element / kRowVecSize * kRowVecSize * kWarpSize + element % kRowVecSize;
  }

  // N elements that lie in one row.
  template <int N = kRowVecSize>
  FASTOPS_DEVICE Vec<T, N> read(int first) const {
    return Vec<T, N>::load(address(first));
  }

  template <int N>
  FASTOPS_DEVICE void write(int first, const Vec<T, N>& values) const {
    values.store_shared(address(first));
  }

 private:
  T* first_;
};

// All the slots of the calling thread's warp.
template <int E>
class Slots {
 public:
  FASTOPS_DEVICE explicit Slots(int bytes_per_warp)
      : own_(kept_in_register(start_of(threadIdx.x, bytes_per_warp))) {}

  // The same memory, for slots of another length.
  template <int kOther>
  FASTOPS_DEVICE explicit Slots(const Slots<kOther>& other) : own_(other.own_) {}

  template <typename T>
  FASTOPS_DEVICE Slot<T, E> own(int place) const {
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
  static FASTOPS_DEVICE char* start_of(unsigned thread, int bytes_per_warp) {
    return shared_memory<char>() + thread / kWarpSize * bytes_per_warp +
           thread % kWarpSize * kVectorBytes;
  }

  template <int>
  friend class Slots;

  char* own_;
};

}  // namespace fastops::fuse
