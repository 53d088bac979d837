// N elements that move in one access, and how to read them from an address that is not aligned.
#pragma once

#include "kernels/common/math.cuh"

namespace fastops {

// Held as 32-bit words, so that narrow elements stay packed in registers until they are used.
template <typename T, int N>
struct Vec {
  static constexpr int kBytes = N * sizeof(T);
  static constexpr int kWords = (kBytes + 3) / 4;
  uint32_t words[kWords] = {};

  static FASTOPS_DEVICE Vec load(const T* from) {
    Vec vec;
    const Bits<kBytes> bits = load_bits<kBytes>(from);
    if constexpr (kBytes < 4) {
      vec.words[0] = bits;
    } else {
      memcpy(vec.words, &bits, kBytes);
    }
    return vec;
  }

  static FASTOPS_DEVICE Vec repeat(T value) {
    Vec vec;
#pragma unroll
    for (int i = 0; i < N; ++i) vec.fill(i, value);
    return vec;
  }

  FASTOPS_DEVICE void store(T* to) const {
    if constexpr (kBytes < 4) {
      store_bits<kBytes>(to, words[0]);
    } else {
      store_bits<kBytes>(to, bit_cast<Bits<kBytes>>(words));
    }
  }

  FASTOPS_DEVICE T operator[](int i) const {
    if constexpr (sizeof(T) < 4) {
      const int byte = i * sizeof(T);
      return bit_cast<T>(static_cast<Bits<sizeof(T)>>(words[byte / 4] >> byte % 4 * 8));
    } else {
      T value;
      memcpy(&value, &words[i * sizeof(T) / 4], sizeof(T));
      return value;
    }
  }

  // Sets an element that is still zero.
  FASTOPS_DEVICE void fill(int i, T value) {
    if constexpr (sizeof(T) < 4) {
      const int byte = i * sizeof(T);
      words[byte / 4] |= uint32_t{bit_cast<Bits<sizeof(T)>>(value)} << byte % 4 * 8;
    } else {
      memcpy(&words[i * sizeof(T) / 4], &value, sizeof(T));
    }
  }
};

// Applies `f` lane by lane.
template <typename Out, typename F, int N, typename... T>
FASTOPS_DEVICE Vec<Out, N> transform(F&& f, const Vec<T, N>&... in) {
  Vec<Out, N> result;
#pragma unroll
  for (int lane = 0; lane < N; ++lane) result.fill(lane, f(in[lane]...));
  return result;
}

template <typename T>
constexpr int kLanesOf = kVectorBytes / sizeof(T);

// How many elements `p` lies past a multiple of N elements.
template <int N, typename T>
FASTOPS_DEVICE int misalignment(const T* p) {
  return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(p)) / sizeof(T) % N;
}

// A tensor from its first element to its last. A vector load may cover elements that the thread
// has no use for, but never one outside this span.
template <typename T>
struct Span {
  const T* begin;
  const T* end;

  FASTOPS_DEVICE bool holds(const T* from, int count) const {
    return from >= begin && from + count <= end;
  }

  // The aligned vector at `from`, with zeros where it overhangs the span.
  template <int N>
  FASTOPS_DEVICE Vec<T, N> load_clipped(const T* from) const {
    Vec<T, N> vec;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (holds(from + i, 1)) vec.fill(i, from[i]);
    }
    return vec;
  }

  // Starts copying the aligned vector at `from` to shared memory.
  FASTOPS_DEVICE void stage(T* to, const T* from) const {
    if (holds(from, kLanesOf<T>)) {
      start_staging(to, from);
    } else {
#pragma unroll 1
      for (int i = 0; i < kLanesOf<T>; ++i) {
        if (holds(from + i, 1)) to[i] = from[i];
      }
    }
  }
};

// The one or two aligned vectors that cover N elements at any address. Loading and extracting are
// separate steps, so that a thread can have several windows in flight.
struct Window {
  uint32_t words[8] = {};
  int shift_bytes = 0;

  template <int N, typename T>
  static FASTOPS_DEVICE bool fits(const Span<T>& span, const T* from) {
    const int shift = misalignment<N>(from);
    return span.holds(from - shift, shift ? 2 * N : N);
  }

  template <int N, typename T>
  FASTOPS_DEVICE void load(const T* from) {
    const int shift = misalignment<N>(from);
    put(Vec<T, N>::load(from - shift));
    if (shift) put(Vec<T, N>::load(from - shift + N), 1);
    shift_bytes = shift * sizeof(T);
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
    Vec<T, N> vec;
    constexpr int kWords = Vec<T, N>::kWords;
    uint32_t w[2 * kWords];
#pragma unroll
    for (int i = 0; i < 2 * kWords; ++i) w[i] = words[i];
    if (N > 1 && shift_bytes) {
      if constexpr (Vec<T, N>::kBytes == 2) w[0] |= w[1] << 16;
      // Selects, since indexing registers by a run-time value would put them in local memory.
#pragma unroll
      for (int step = kWords / 2; step > 0; step /= 2) {
#pragma unroll
        for (int i = 0; i < kWords + step; ++i) w[i] = shift_bytes & 4 * step ? w[i + step] : w[i];
      }
      if constexpr (sizeof(T) < 4) {
#pragma unroll
        for (int i = 0; i < kWords; ++i) w[i] = funnel_shift(w[i], w[i + 1], shift_bytes * 8);
      }
    }
#pragma unroll
    for (int i = 0; i < kWords; ++i) vec.words[i] = w[i];
    return vec;
  }
};

}  // namespace fastops
