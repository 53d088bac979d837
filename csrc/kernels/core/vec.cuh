// N elements that move in one access.
#pragma once

#include "kernels/core/math.cuh"

namespace fastops {

// Held as 32-bit words, so that narrow elements stay packed in registers until they are used.
template <typename T, int N>
struct Vec {
  static constexpr int kBytes = N * sizeof(T);
  static constexpr int kWords = (kBytes + 3) / 4;
  // Left undefined, a conditionally loaded vector would stay live around a grid-stride loop.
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

  // `element(i)` is called for each element in turn. Floats are rounded to a 16-bit T two at a
  // time.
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

  // `before` in the elements below `split`, and `after` in the rest.
  static FASTOPS_DEVICE Vec splice(T before, T after, int split) {
    if constexpr (sizeof(T) >= 4)
      return generate([&](int i) { return i < split ? before : after; });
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
    if constexpr (kBytes < 4) {
      store_shared_bits<kBytes>(to, words[0]);
    } else {
      store_shared_bits<kBytes>(to, bit_cast<Bits<kBytes>>(words));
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

  // Drops element 0, and moves the others down.
  FASTOPS_DEVICE void push_back(T value) {
    if constexpr (sizeof(T) < 4) {
      static_assert(kBytes >= 4);
      const uint32_t last = bit_cast<Bits<sizeof(T)>>(value);
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        words[i] =
            funnel_shift(words[i], i + 1 < kWords ? words[(i + 1) % kWords] : last, 8 * sizeof(T));
      }
    } else {
      *this = generate([&](int i) { return i + 1 < N ? (*this)[(i + 1) % N] : value; });
    }
  }

  // Zeroes the elements whose bit is not set.
  FASTOPS_DEVICE void keep(uint32_t chosen) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (!(chosen >> i & 1)) clear(i);
    }
  }

 private:
  FASTOPS_DEVICE void clear(int i) {
    if constexpr (sizeof(T) < 4) {
      const int byte = i * sizeof(T);
      words[byte / 4] &= ~(((1u << 8 * sizeof(T)) - 1) << byte % 4 * 8);
    } else {
      fill(i, T{});
    }
  }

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

// Applies `f` element by element.
template <typename Out, typename F, int N, typename... T>
FASTOPS_DEVICE Vec<Out, N> transform(F&& f, const Vec<T, N>&... in) {
  return Vec<Out, N>::generate([&](int e) { return f(in[e]...); });
}

// Bit i says whether `f` holds in element i.
template <typename F, int N, typename... T>
FASTOPS_DEVICE uint32_t test_elements(F&& f, const Vec<T, N>&... in) {
  uint32_t bits = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) bits |= f(in[i]...) ? 1 << i : 0;
  return bits;
}

template <typename T>
constexpr int kVecSizeOf = kVectorBytes / sizeof(T);

// How many elements `p` lies past a multiple of N elements.
template <int N, typename T>
FASTOPS_DEVICE int misalignment(const T* p) {
  return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(p)) / sizeof(T) % N;
}

}  // namespace fastops
