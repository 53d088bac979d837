// Every intrinsic that the kernels use. Only this file and driver.cuh include a CUDA header, so the
// tests can swap them for two that run the same kernels on a CPU.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cassert>
#include <type_traits>

#include "kernels/core/elements.h"
#include "kernels/core/launch.h"

#define FASTOPS_DEVICE __device__ __forceinline__
#define FASTOPS_INLINE_LAMBDA __attribute__((always_inline))
#define FASTOPS_OUT_OF_LINE __device__ __noinline__

namespace fastops {

// From Hopper on, the compiler keeps our loops' counters in registers that a warp shares. Before
// it they take a thread's own, and a kernel that is at its limit must find room for them.
#if __CUDA_ARCH__ >= 900
constexpr bool kCountersTakeRegisters = false;
#else
constexpr bool kCountersTakeRegisters = true;
#endif

// Memory. Addresses are aligned to the size of the access.

template <int kBytes>
FASTOPS_DEVICE Bits<kBytes> load_bits(const void* from) {
  if constexpr (kBytes == 16) {
    // As a struct of four words, the compiler is free to split the access.
    const uint4 v = *static_cast<const uint4*>(from);
    return {{v.x, v.y, v.z, v.w}};
  } else {
    return *static_cast<const Bits<kBytes>*>(from);
  }
}

// From global memory, for data that no other thread of the SM will ask for.
FASTOPS_DEVICE Bits<kVectorBytes> load_once(const void* from) {
  Bits<kVectorBytes> bits;
  asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.words[0]), "=r"(bits.words[1]), "=r"(bits.words[2]), "=r"(bits.words[3])
               : "l"(__cvta_generic_to_global(from)));
  return bits;
}

// To global memory.
template <int kBytes>
FASTOPS_DEVICE void store_bits(void* to, const Bits<kBytes>& bits) {
  if constexpr (kBytes == 16) {
    // In C++, nvcc splits this store in four wherever a partial one follows.
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)),
                 "r"(bits.words[0]), "r"(bits.words[1]), "r"(bits.words[2]), "r"(bits.words[3])
                 : "memory");
  } else {
    *static_cast<Bits<kBytes>*>(to) = bits;
  }
}

template <int kBytes>
FASTOPS_DEVICE void store_shared_bits(void* to, const Bits<kBytes>& bits) {
  if constexpr (kBytes == 16) {
    *static_cast<uint4*>(to) = {bits.words[0], bits.words[1], bits.words[2], bits.words[3]};
  } else {
    *static_cast<Bits<kBytes>*>(to) = bits;
  }
}

FASTOPS_DEVICE void atomic_or(uint32_t* word, uint32_t bits) { atomicOr(word, bits); }
FASTOPS_DEVICE void atomic_and(uint32_t* word, uint32_t bits) { atomicAnd(word, bits); }

template <typename T>
FASTOPS_DEVICE T* shared_memory() {
  extern __shared__ uint4 storage[];
  return reinterpret_cast<T*>(storage);
}

// Copies 4, 8 or 16 bytes from global to shared memory without holding registers while they are in
// flight. Scattered runs measure 1 to 2% faster through the L1, and one flat run faster past it,
// which only 16 bytes can go.
template <bool kThroughL1, int kBytes = kVectorBytes>
FASTOPS_DEVICE void start_staging(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  const auto slot = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  const size_t source = __cvta_generic_to_global(from);
  if constexpr (kThroughL1 || kBytes < kVectorBytes) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(slot), "l"(source), "n"(kBytes)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(slot), "l"(source) : "memory");
  }
#else
  store_shared_bits<kBytes>(to, load_bits<kBytes>(from));
#endif
}

// Returns once the copies that this thread started have landed.
FASTOPS_DEVICE void finish_own_staging() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// The same, for any thread of the block.
FASTOPS_DEVICE void finish_staging() {
  finish_own_staging();
  __syncthreads();
}

// Cooperation. Every thread of the block, or lane of the warp, takes part.

FASTOPS_DEVICE void sync_block() { __syncthreads(); }
FASTOPS_DEVICE void sync_warp() { __syncwarp(); }

template <typename T>
FASTOPS_DEVICE T shuffle_xor(T value, int lane_mask) {
  return __shfl_xor_sync(0xffffffff, value, lane_mask);
}

FASTOPS_DEVICE int shuffle(int value, int from_lane) {
  return __shfl_sync(0xffffffff, value, from_lane);
}

FASTOPS_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

FASTOPS_DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// A device-side assertion, as PyTorch's kernels have: every later CUDA call of the process reports
// its failure. Unlike assert(), NDEBUG does not remove it. The whole warp must call this, since
// after a branch of one thread's own to an exit, nvcc no longer takes any loop to be uniform.
FASTOPS_DEVICE void assert_in_range(bool holds) {
#ifdef __CUDA_ARCH__
  if (__all_sync(0xffffffff, holds)) return;
  __assert_fail("an index, a label or a probability is in range", __FILE__, __LINE__,
                "fastops.fuse");
  __trap();
  __builtin_unreachable();
#endif
}

// Arithmetic.

// One instruction, where the compiler's shift and mask are two or three.
FASTOPS_DEVICE uint32_t byte_of(uint32_t word, int index) {
  asm("prmt.b32 %0, %0, 0, %1;" : "+r"(word) : "r"(0x4440 + index));
  return word;
}

FASTOPS_DEVICE int lowest_bit(uint32_t bits) { return __ffs(bits) - 1; }

FASTOPS_DEVICE uint32_t multiply_high(uint32_t a, uint32_t b) { return __umulhi(a, b); }

// Returns the low word. Written in C++, the product takes two instructions for this one.
FASTOPS_DEVICE uint32_t multiply_wide(uint32_t a, uint32_t b, uint32_t* high) {
  uint32_t low;
  asm("{ .reg .b64 product; mul.wide.u32 product, %2, %3; mov.b64 {%0, %1}, product; }"
      : "=r"(low), "=r"(*high)
      : "r"(a), "r"(b));
  return low;
}

// Never contracted with a following addition, so it rounds as two PyTorch ops do.
FASTOPS_DEVICE float multiply_rounded(float a, float b) { return __fmul_rn(a, b); }
FASTOPS_DEVICE double multiply_rounded(double a, double b) { return __dmul_rn(a, b); }

// The same number, of which the compiler then knows nothing. So if it is a product, no following
// addition is contracted with it.
template <typename T>
FASTOPS_DEVICE T value_barrier(T x) {
  if constexpr (std::is_same_v<T, float>) asm("" : "+f"(x));
  if constexpr (std::is_same_v<T, double>) asm("" : "+d"(x));
  if constexpr (std::is_same_v<T, uint32_t>) asm("" : "+r"(x));
  return x;
}

// Within 2 units in the last place, with 0 for a subnormal result: enough for a 16-bit output.
FASTOPS_DEVICE float approximate_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
FASTOPS_DEVICE float approximate_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The compiler may rely on this.
FASTOPS_DEVICE void assume(bool holds) { __builtin_assume(holds); }

// Returns a number or a global address, through a move that the compiler can neither drop nor
// hoist. It would otherwise compute what each case of a switch needs before the switch, and spill.
// A specialized kernel has no switch.
template <typename T>
FASTOPS_DEVICE T optimization_barrier(T x) {
  if constexpr (kIsSpecialized) return x;
  if constexpr (std::is_same_v<T, float>) asm volatile("mov.b32 %0, %0;" : "+f"(x));
  if constexpr (std::is_same_v<T, int>) asm volatile("mov.b32 %0, %0;" : "+r"(x));
  if constexpr (std::is_pointer_v<T>) {
    asm volatile("mov.b64 %0, %0;" : "+l"(x));
    __builtin_assume(__isGlobal(x));
  }
  return x;
}

// Likewise threadIdx.x, for a kernel with no registers to spare for what follows from that.
FASTOPS_DEVICE unsigned fresh_thread_index() {
  if constexpr (kIsSpecialized) return threadIdx.x;
  unsigned index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

// The same address in shared memory. The compiler would rather compute one again at each use than
// spend a register on it, but it cannot repeat a shuffle. The whole warp must call this.
FASTOPS_DEVICE char* kept_in_register(char* shared) {
  if constexpr (kIsSpecialized) return shared;
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  return static_cast<char*>(__cvta_shared_to_generic(__shfl_xor_sync(~0u, address, 0)));
}

// Asks for global memory to be brought to the L2.
FASTOPS_DEVICE void prefetch(const void* from) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(from)));
}

// Within 2^-11 of the result: enough for a 16-bit output.
FASTOPS_DEVICE float approximate_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// As in PyTorch's kernels, whose results are not correctly rounded either.
FASTOPS_DEVICE float reciprocal_sqrt(float x) { return rsqrtf(x); }
FASTOPS_DEVICE double reciprocal_sqrt(double x) { return rsqrt(x); }

// NaN if either is, and -0 counts as less than +0.
FASTOPS_DEVICE double maximum(double a, double b) { return a != a || b != b ? a + b : fmax(a, b); }
FASTOPS_DEVICE double minimum(double a, double b) { return a != a || b != b ? a + b : fmin(a, b); }
#if __CUDA_ARCH__ >= 800
FASTOPS_DEVICE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
FASTOPS_DEVICE float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#else
FASTOPS_DEVICE float maximum(float a, float b) { return a != a || b != b ? a + b : fmaxf(a, b); }
FASTOPS_DEVICE float minimum(float a, float b) { return a != a || b != b ? a + b : fminf(a, b); }
#endif

FASTOPS_DEVICE __half2 to_native(Pair<Half> x) { return reinterpret_cast<__half2&>(x); }
FASTOPS_DEVICE __nv_bfloat162 to_native(Pair<BFloat16> x) {
  return reinterpret_cast<__nv_bfloat162&>(x);
}
template <typename Native>
FASTOPS_DEVICE uint32_t bits_of(Native x) {
  return reinterpret_cast<uint32_t&>(x);
}

template <typename T>
FASTOPS_DEVICE Pair<T> maximum(Pair<T> a, Pair<T> b) {
  return {bits_of(__hmax2_nan(to_native(a), to_native(b)))};
}
template <typename T>
FASTOPS_DEVICE Pair<T> minimum(Pair<T> a, Pair<T> b) {
  return {bits_of(__hmin2_nan(to_native(a), to_native(b)))};
}

// Comparisons of pairs give 0xffff in each half where they hold.
template <typename T>
FASTOPS_DEVICE uint32_t less(Pair<T> a, Pair<T> b) {
  return __hlt2_mask(to_native(a), to_native(b));
}
template <typename T>
FASTOPS_DEVICE uint32_t less_equal(Pair<T> a, Pair<T> b) {
  return __hle2_mask(to_native(a), to_native(b));
}
template <typename T>
FASTOPS_DEVICE uint32_t is_nan(Pair<T> a) {
  return __hneu2_mask(to_native(a), to_native(a));
}

// Clamps each half as a 16-bit integer.
template <bool kSigned>
FASTOPS_DEVICE uint32_t clamp_halves(uint32_t x, uint32_t low, uint32_t high) {
  return kSigned ? __vmins2(__vmaxs2(x, low), high) : __vminu2(__vmaxu2(x, low), high);
}

// The low word of (high:low) >> (bits % 32).
FASTOPS_DEVICE uint32_t funnel_shift(uint32_t low, uint32_t high, uint32_t bits) {
  return __funnelshift_r(low, high, bits);
}

// The low word of (high:low) >> min(bits, 32).
FASTOPS_DEVICE uint32_t funnel_shift_clamped(uint32_t low, uint32_t high, uint32_t bits) {
  return __funnelshift_rc(low, high, bits);
}

// Conversions. Those to a float type round to nearest even; those to an integer truncate and
// saturate.

FASTOPS_DEVICE float to_float(Half x) { return __half2float(__ushort_as_half(x.bits)); }
FASTOPS_DEVICE float to_float(BFloat16 x) { return __uint_as_float(uint32_t{x.bits} << 16); }

template <typename T>
FASTOPS_DEVICE Pair<T> to_pair(float first, float second) {
  if constexpr (std::is_same_v<T, Half>) {
    return {bits_of(__floats2half2_rn(first, second))};
  } else {
    return {bits_of(__floats2bfloat162_rn(first, second))};
  }
}

FASTOPS_DEVICE float e4m3_to_float(uint8_t bits) {
  return to_float(Half{__nv_cvt_fp8_to_halfraw(bits, __NV_E4M3).x});
}
FASTOPS_DEVICE uint8_t to_e4m3_saturating(float x) {
  return __nv_cvt_float_to_fp8(x, __NV_SATFINITE, __NV_E4M3);
}
FASTOPS_DEVICE uint8_t to_e5m2_saturating(float x) {
  return __nv_cvt_float_to_fp8(x, __NV_SATFINITE, __NV_E5M2);
}

FASTOPS_DEVICE uint16_t to_e4m3_pair_saturating(float first, float second) {
  return __nv_cvt_float2_to_fp8x2({first, second}, __NV_SATFINITE, __NV_E4M3);
}
FASTOPS_DEVICE uint16_t to_e5m2_pair_saturating(float first, float second) {
  return __nv_cvt_float2_to_fp8x2({first, second}, __NV_SATFINITE, __NV_E5M2);
}

// Two saturated bytes in the low half, below the low half of `rest`.
template <bool kSigned>
FASTOPS_DEVICE uint32_t push_bytes(int32_t first, int32_t second, uint32_t rest) {
  if constexpr (kSigned) {
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(rest) : "r"(second), "r"(first));
  } else {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(rest) : "r"(second), "r"(first));
  }
  return rest;
}

FASTOPS_DEVICE int32_t to_nearest_int32(float x) { return __float2int_rn(x); }
FASTOPS_DEVICE int32_t to_nearest_int32(double x) { return __double2int_rn(x); }
FASTOPS_DEVICE int32_t to_int32(float x) { return __float2int_rz(x); }
FASTOPS_DEVICE int32_t to_int32(double x) { return __double2int_rz(x); }
FASTOPS_DEVICE int64_t to_int64(float x) { return __float2ll_rz(x); }
FASTOPS_DEVICE int64_t to_int64(double x) { return __double2ll_rz(x); }

}  // namespace fastops
