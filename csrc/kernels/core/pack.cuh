// Comparing and selecting floats a register at a time. At memory speed there are only about ten
// instructions to spend on a 16-bit element, so those are handled in pairs.
#pragma once

#include "kernels/core/vec.cuh"

namespace fastops {

template <typename T>
using Pack = std::conditional_t<kIs16BitFloat<T>, Pair<T>, T>;

// From the bit pattern of one T.
template <typename T>
Pack<T> make_pack(uint64_t bits) {
  if constexpr (kIs16BitFloat<T>) bits *= 0x10001;
  Pack<T> pack;
  memcpy(&pack, &bits, sizeof(pack));
  return pack;
}

// The counterparts, for single values, of what platform.cuh has for pairs.
FASTOPS_DEVICE bool less(float a, float b) { return a < b; }
FASTOPS_DEVICE bool less(double a, double b) { return a < b; }
FASTOPS_DEVICE bool less_equal(float a, float b) { return a <= b; }
FASTOPS_DEVICE bool less_equal(double a, double b) { return a <= b; }
FASTOPS_DEVICE bool is_nan(float a) { return a != a; }
FASTOPS_DEVICE bool is_nan(double a) { return a != a; }

template <typename T>
FASTOPS_DEVICE T select(bool condition, T a, T b) {
  return condition ? a : b;
}

template <typename T>
FASTOPS_DEVICE Pair<T> select(uint32_t halves, Pair<T> a, Pair<T> b) {
  return {(a.bits & halves) | (b.bits & ~halves)};
}

template <typename F, typename T, int N, typename... Others>
FASTOPS_DEVICE Vec<T, N> transform_packs(F&& f, const Vec<T, N>& x, const Others&... others) {
  if constexpr (kIs16BitFloat<T>) {
    Vec<T, N> result;
#pragma unroll
    for (int i = 0; i < result.kWords; ++i) {
      result.words[i] = f(Pair<T>{x.words[i]}, Pair<T>{others.words[i]}...).bits;
    }
    return result;
  } else {
    return transform<T>(f, x, others...);
  }
}

// Bit i says whether the comparison `f` holds in element i. Bits from N on mean nothing.
template <typename F, typename T, int N, typename... Others>
FASTOPS_DEVICE uint32_t test_packs(F&& f, const Vec<T, N>& x, const Others&... others) {
  if constexpr (kIs16BitFloat<T>) {
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < Vec<T, N>::kWords; ++i) {
      bits |= f(Pair<T>{x.words[i]}, Pair<T>{others.words[i]}...) & 0x20001 << 2 * i;
    }
    return bits | bits >> 16;
  } else {
    return test_elements(f, x, others...);
  }
}

}  // namespace fastops
