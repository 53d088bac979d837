// Stands in for csrc/kernels/core/platform.cuh, so that g++ compiles the kernels for a CPU.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Float8_e5m2.h>
#include <c10/util/Half.h>
#include <math.h>
#include <string.h>

#include <algorithm>
#include <limits>

#include "fibers.h"
#include "kernels/core/elements.h"
#include "kernels/core/launch.h"

#define FASTOPS_DEVICE inline
#define FASTOPS_INLINE_LAMBDA
#define FASTOPS_OUT_OF_LINE
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

namespace fastops {

using emulator::blockDim;
using emulator::blockIdx;
using emulator::gridDim;
using emulator::threadIdx;

inline const bool kCountersTakeRegisters = getenv("FASTOPS_EMULATE_AMPERE");

inline void check_alignment(const void* address, int bytes) {
  if (reinterpret_cast<uintptr_t>(address) % bytes != 0) emulator::fail("misaligned access");
}

template <int kBytes>
Bits<kBytes> load_bits(const void* from) {
  check_alignment(from, kBytes);
  return *static_cast<const Bits<kBytes>*>(from);
}

template <int kBytes>
void store_bits(void* to, const Bits<kBytes>& bits) {
  check_alignment(to, kBytes);
  *static_cast<Bits<kBytes>*>(to) = bits;
}

inline Bits<kVectorBytes> load_once(const void* from) { return load_bits<kVectorBytes>(from); }

template <int kBytes>
void store_shared_bits(void* to, const Bits<kBytes>& bits) {
  store_bits<kBytes>(to, bits);
}

inline void atomic_or(uint32_t* word, uint32_t bits) { *word |= bits; }
inline void atomic_and(uint32_t* word, uint32_t bits) { *word &= bits; }

template <typename T>
T* shared_memory() {
  return static_cast<T*>(emulator::shared_memory());
}

template <bool kThroughL1, int kBytes = kVectorBytes>
void start_staging(void* to, const void* from) {
  store_bits<kBytes>(to, load_bits<kBytes>(from));
}
inline void finish_own_staging() {}
inline void finish_staging() { emulator::sync_block(); }
inline void sync_block() { emulator::sync_block(); }
inline void sync_warp() { emulator::exchange_in_warp(0, 0); }

template <typename T>
T shuffle_xor(T value, int lane_mask) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof(T));
  bits = emulator::exchange_in_warp(bits, lane_mask);
  memcpy(&value, &bits, sizeof(T));
  return value;
}

inline int shuffle(int value, int from_lane) {
  return shuffle_xor(value, from_lane ^ threadIdx.x % kWarpSize);
}

// Unlike on a GPU, the kernel goes on, its own launch reports the failure, and later ones work.
inline void assert_in_range(bool holds) { emulator::has_failed_assertion |= !holds; }

inline void assume(bool holds) {
  if (!holds) emulator::fail("a false assumption");
}

inline void let_next_kernel_start() {}
inline void wait_for_previous_kernel() {}

inline uint32_t byte_of(uint32_t word, int index) { return word >> 8 * index & 0xff; }

inline int lowest_bit(uint32_t bits) { return __builtin_ctz(bits); }

inline uint32_t multiply_high(uint32_t a, uint32_t b) { return uint64_t{a} * b >> 32; }
inline uint32_t multiply_wide(uint32_t a, uint32_t b, uint32_t* high) {
  *high = multiply_high(a, b);
  return a * b;
}

template <typename T>
T multiply_rounded(T a, T b) {
  const volatile T product = a * b;
  return product;
}

template <typename T>
T value_barrier(T x) {
  return x;
}

inline float without_subnormals(float x) { return fpclassify(x) == FP_SUBNORMAL ? 0 : x; }
inline float approximate_exp2(float x) { return without_subnormals(exp2f(x)); }
inline float approximate_reciprocal(float x) { return without_subnormals(1 / x); }

template <typename T>
T optimization_barrier(T x) {
  return x;
}

inline unsigned fresh_thread_index() { return threadIdx.x; }

inline char* kept_in_register(char* shared) { return shared; }

// Reads, so that the sanitizers see where.
inline void prefetch(const void* from) {
  static_cast<void>(*static_cast<const volatile char*>(from));
}

inline float approximate_tanh(float x) { return tanhf(x); }

template <typename T>
T reciprocal_sqrt(T x) {
  return 1 / sqrt(x);
}

template <typename T>
T maximum(T a, T b) {
  if (a != a || b != b) return a + b;
  return a > b || (a == b && signbit(b)) ? a : b;
}

template <typename T>
T minimum(T a, T b) {
  return -maximum(-a, -b);
}

inline uint32_t funnel_shift(uint32_t low, uint32_t high, uint32_t bits) {
  return (uint64_t{high} << 32 | low) >> bits % 32;
}

inline uint32_t funnel_shift_clamped(uint32_t low, uint32_t high, uint32_t bits) {
  return (uint64_t{high} << 32 | low) >> std::min(bits, 32u);
}

inline float to_float(Half x) { return c10::Half(x.bits, c10::Half::from_bits()); }
inline float to_float(BFloat16 x) { return c10::BFloat16(x.bits, c10::BFloat16::from_bits()); }
inline Half to_half(float x) { return {c10::Half(x).x}; }
inline BFloat16 to_bfloat16(float x) { return {c10::BFloat16(x).x}; }

template <typename T>
Pair<T> to_pair(float first, float second) {
  const auto round = [](float x) -> uint32_t {
    return std::is_same_v<T, Half> ? to_half(x).bits : to_bfloat16(x).bits;
  };
  return {round(first) | round(second) << 16};
}

template <typename T>
float half_of(Pair<T> pair, int half) {
  return to_float(T{static_cast<uint16_t>(pair.bits >> 16 * half)});
}

template <typename T>
Pair<T> maximum(Pair<T> a, Pair<T> b) {
  return to_pair<T>(maximum(half_of(a, 0), half_of(b, 0)), maximum(half_of(a, 1), half_of(b, 1)));
}
template <typename T>
Pair<T> minimum(Pair<T> a, Pair<T> b) {
  return to_pair<T>(minimum(half_of(a, 0), half_of(b, 0)), minimum(half_of(a, 1), half_of(b, 1)));
}

template <typename T, typename Holds>
uint32_t compare(Pair<T> a, Pair<T> b, Holds holds) {
  return holds(half_of(a, 0), half_of(b, 0)) * 0xffffu |
         holds(half_of(a, 1), half_of(b, 1)) * 0xffff0000u;
}
template <typename T>
uint32_t less(Pair<T> a, Pair<T> b) {
  return compare(a, b, std::less());
}
template <typename T>
uint32_t less_equal(Pair<T> a, Pair<T> b) {
  return compare(a, b, std::less_equal());
}
template <typename T>
uint32_t is_nan(Pair<T> a) {
  return compare(a, a, std::not_equal_to());
}

template <bool kSigned>
uint32_t clamp_halves(uint32_t x, uint32_t low, uint32_t high) {
  using T = std::conditional_t<kSigned, int16_t, uint16_t>;
  const auto half = [&](int at) -> uint16_t {
    return std::min<T>(std::max<T>(x >> at, low >> at), high >> at);
  };
  return half(0) | uint32_t{half(16)} << 16;
}

inline float e4m3_to_float(uint8_t bits) {
  return c10::Float8_e4m3fn(bits, c10::Float8_e4m3fn::from_bits());
}
inline uint8_t to_e4m3_saturating(float x) {
  return c10::Float8_e4m3fn(std::clamp(x, -448.0f, 448.0f)).x;
}
inline uint8_t to_e5m2_saturating(float x) {
  return c10::Float8_e5m2(std::clamp(x, -57344.0f, 57344.0f)).x;
}

inline uint16_t to_e4m3_pair_saturating(float first, float second) {
  return to_e4m3_saturating(first) | to_e4m3_saturating(second) << 8;
}
inline uint16_t to_e5m2_pair_saturating(float first, float second) {
  return to_e5m2_saturating(first) | to_e5m2_saturating(second) << 8;
}

template <bool kSigned>
uint32_t push_bytes(int32_t first, int32_t second, uint32_t rest) {
  const auto byte = [](int32_t x) -> uint8_t {
    return std::clamp(x, kSigned ? -128 : 0, kSigned ? 127 : 255);
  };
  return byte(first) | byte(second) << 8 | rest << 16;
}

template <typename Integer>
Integer saturate(double x, Integer for_nan) {
  using Limits = std::numeric_limits<Integer>;
  if (x != x) return for_nan;
  if (x <= Limits::min()) return Limits::min();
  return x >= static_cast<double>(Limits::max()) ? Limits::max() : static_cast<Integer>(x);
}
inline int32_t to_int32(float x) { return saturate<int32_t>(x, 0); }
inline int32_t to_int32(double x) { return saturate<int32_t>(x, INT32_MIN); }
template <typename T>
int32_t to_nearest_int32(T x) {
  return to_int32(rint(x));
}
inline int64_t to_int64(double x) { return saturate<int64_t>(x, INT64_MIN); }

}  // namespace fastops
