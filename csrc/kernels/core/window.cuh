// Reading vectors from addresses that are not aligned, without leaving the tensor.
#pragma once

#include "kernels/core/vec.cuh"

namespace fastops {

// A tensor from its first element to its last. A vector load may cover elements that the thread
// has no use for, but never one outside this span.
template <typename T, typename Index>
struct Span {
  const T* data;
  Index extent;

  FASTOPS_DEVICE bool holds(Index offset, int count) const {
    return offset >= 0 && offset <= extent - count;
  }

  // Whether the Window for N elements at `offset` lies inside.
  template <int N>
  FASTOPS_DEVICE bool holds_window(Index offset) const {
    const int shift = misalignment<N>(data + offset);
    return holds(offset - shift, shift ? 2 * N : N);
  }

  // Copies a vector's elements to shared memory, with zeros for those outside. A loop, since this
  // is rare and is inlined often.
  FASTOPS_DEVICE void stage_clipped(T* to, Index offset) const {
#pragma unroll 1
    for (int i = 0; i < kVecSizeOf<T>; ++i) to[i] = holds(offset + i, 1) ? data[offset + i] : T{};
  }

  // Starts copying an aligned vector to shared memory.
  FASTOPS_DEVICE void stage(T* to, Index offset) const {
    if (holds(offset, kVecSizeOf<T>)) {
      start_staging</*kThroughL1=*/true>(to, data + offset);
    } else {
      stage_clipped(to, offset);
    }
  }
};

// The one or two aligned vectors that cover N elements at any address. Loading and extracting are
// separate steps, so that a thread can have several windows in flight.
struct Window {
  uint32_t words[8] = {};
  // In bytes and from the raw address, so that the compiler must keep every word. If it saw that
  // one is never used, it would reuse that register at once and so wait for the load.
  uint32_t shift = 0;

  template <int N, typename T>
  FASTOPS_DEVICE void load(const T* from) {
    shift = N == 1 ? 0 : reinterpret_cast<uintptr_t>(from) % (N * sizeof(T));
    const T* aligned = reinterpret_cast<const T*>(reinterpret_cast<const char*>(from) - shift);
    put(Vec<T, N>::load(aligned));
    if (shift) put(Vec<T, N>::load(aligned + N), 1);
  }

  // Takes half the registers, but waits for the loads if they need shifting.
  template <int N, typename T>
  FASTOPS_DEVICE void load_compact(const T* from) {
    if (misalignment<N>(from) == 0) return put(Vec<T, N>::load(from));
    Window wide;
    wide.load<N>(from);
    put(wide.extract<T, N>());
  }

  template <typename T, int N>
  FASTOPS_DEVICE void put(const Vec<T, N>& vec, int half = 0) {
#pragma unroll
    for (int i = 0; i < vec.kWords; ++i) words[half * vec.kWords + i] = vec.words[i];
  }

  template <typename T, int N>
  FASTOPS_DEVICE Vec<T, N> extract() const {
    constexpr int kWords = Vec<T, N>::kWords;
    uint32_t w[2 * kWords];
#pragma unroll
    for (int i = 0; i < 2 * kWords; ++i) w[i] = words[i];
    if (N > 1 && shift) {
      if constexpr (Vec<T, N>::kBytes == 2) w[0] |= w[1] << 16;
      // Selects, since indexing registers by a run-time value would put them in local memory.
#pragma unroll
      for (int step = kWords / 2; step > 0; step /= 2) {
#pragma unroll
        for (int i = 0; i < kWords + step; ++i) w[i] = shift & 4 * step ? w[i + step] : w[i];
      }
#pragma unroll
      for (int i = 0; i < kWords; ++i) w[i] = funnel_shift(w[i], w[i + 1], shift * 8);
    }
    Vec<T, N> vec;
#pragma unroll
    for (int i = 0; i < kWords; ++i) vec.words[i] = w[i];
    return vec;
  }
};

}  // namespace fastops
