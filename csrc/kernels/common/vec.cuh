// N elements that move in one access.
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

  // `element(i)` is called for each lane in turn. Floats are rounded to a 16-bit T two at a time.
  template <typename F>
  static FASTOPS_DEVICE Vec generate(F&& element) {
    Vec vec;
    if constexpr (kIs16BitFloat<T> && std::is_same_v<decltype(element(0)), float>) {
#pragma unroll
      for (int i = 0; i < N; i += 2) {
        const float first = element(i);
        vec.words[i / 2] = to_pair<T>(first, N > 1 ? element(i + 1) : 0).bits;
      }
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) vec.fill(i, element(i));
    }
    return vec;
  }

  static FASTOPS_DEVICE Vec repeat(T value) {
    return generate([&](int) { return value; });
  }

  // `before` in the lanes below `split`, and `after` in the rest.
  static FASTOPS_DEVICE Vec splice(T before, T after, int split) {
    Vec vec = repeat(before);
    const Vec rest = repeat(after);
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const int kept_bits = at_most(split, N) * 8 * static_cast<int>(sizeof(T)) - 32 * i;
      vec.words[i] = funnel_shift_clamped(vec.words[i], rest.words[i], at_least(32 - kept_bits, 0));
    }
    return vec;
  }

  FASTOPS_DEVICE void store(T* to) const {
    if constexpr (kBytes < 4) {
      store_bits<kBytes>(to, words[0]);
    } else {
      store_bits<kBytes>(to, bit_cast<Bits<kBytes>>(words));
    }
  }

  FASTOPS_DEVICE void store_shared(T* to) const {
    store_shared_bits(to, bit_cast<Bits<kBytes>>(words));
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

  FASTOPS_DEVICE void clear(int i) {
    if constexpr (sizeof(T) < 4) {
      const int byte = i * sizeof(T);
      words[byte / 4] &= ~(((1u << 8 * sizeof(T)) - 1) << byte % 4 * 8);
    } else {
      fill(i, T{});
    }
  }

 private:
  // Sets an element that is still zero.
  FASTOPS_DEVICE void fill(int i, T value) {
    if constexpr (sizeof(T) < 4) {
      const int byte = i * sizeof(T);
      words[byte / 4] += uint32_t{bit_cast<Bits<sizeof(T)>>(value)} << byte % 4 * 8;
    } else {
      memcpy(&words[i * sizeof(T) / 4], &value, sizeof(T));
    }
  }
};

// Applies `f` lane by lane.
template <typename Out, typename F, int N, typename... T>
FASTOPS_DEVICE Vec<Out, N> transform(F&& f, const Vec<T, N>&... in) {
  return Vec<Out, N>::generate([&](int lane) { return f(in[lane]...); });
}

template <typename T>
constexpr int kLanesOf = kVectorBytes / sizeof(T);

// How many elements `p` lies past a multiple of N elements.
template <int N, typename T>
FASTOPS_DEVICE int misalignment(const T* p) {
  return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(p)) / sizeof(T) % N;
}

}  // namespace fastops
