// The evaluator's registers, and moving them to and from slots of any dtype.
#pragma once

#include "kernels/core/decode.cuh"
#include "kernels/core/encode.cuh"
#include "kernels/fuse/thread/slots.cuh"

namespace fastops::fuse {

// A Word is a float or a double. It holds any float by its value, and an integer of its own width
// by its bits.
template <typename M, typename Word>
FASTOPS_DEVICE M from_word(Word word) {
  if constexpr (std::is_integral_v<M>) {
    return bit_cast<M>(word);
  } else {
    return word;
  }
}

template <typename Word, typename M>
FASTOPS_DEVICE Word to_word(M value) {
  if constexpr (std::is_integral_v<M>) {
    return bit_cast<Word>(value);
  } else {
    return value;
  }
}

// As PyTorch casts on a GPU: integers wrap, and a float first saturates to 32 or 64 bits.
template <typename To, typename M, int N>
FASTOPS_DEVICE Vec<To, N> cast(const Encoding& to, const Vec<M, N>& x) {
  const auto each = [&](auto f) { return transform<To>(f, x); };
  if (to.dtype == DType::kBool) return each([](M v) { return v != 0; });
  if constexpr (std::is_integral_v<M>) {
    return each([](M v) { return v; });
  } else if constexpr (sizeof(To) == 1) {
    if (to.dtype == DType::kFloat8E4M3 || to.dtype == DType::kFloat8E5M2) {
      // Where nothing overflows, the hardware's rule is as good as any, and it converts pairs.
      M largest = 0;
#pragma unroll
      for (int i = 0; i < N; ++i) largest = fmax(largest, fabs(x[i]));
      if (sizeof(M) == 4 && largest <= 448) return encoding::saturated_float8(to.dtype, x);
    }
    return encode<To, Encodes::kCasts>(to, x);
  } else {
    if (is_integer(to.dtype)) {
      return each([](M v) { return sizeof(To) == 8 ? to_int64(v) : to_int32(v); });
    }
    if constexpr (sizeof(To) == 2) {
      const auto downcast = [&](M v) { return before_downcast(to, v); };
      return encode<To, Encodes::kCasts>(to, transform<float>(downcast, x));
    } else {
      return encode<To, Encodes::kCasts>(to, x);
    }
  }
}

// An int64 saturates, so that it still compares rightly with what is smaller.
template <typename M, typename T, int N>
FASTOPS_DEVICE Vec<M, N> decode_slot(DType dtype, const Vec<T, N>& x) {
  if constexpr (std::is_same_v<M, int32_t> && sizeof(T) == 8) {
    return transform<M>(
        [](int64_t v) { return at_most<int64_t>(at_least<int64_t>(v, INT32_MIN), INT32_MAX); }, x);
  } else {
    return decode<M>(dtype, x);
  }
}

// One value for each of a thread's E elements.
template <typename Word, int E>
struct Register {
  Word words[E] = {};

  template <typename M, typename T>
  FASTOPS_DEVICE void load(const Slot<T, E>& slot, DType dtype) {
    constexpr int N = Slot<T, E>::kRowVecSize;
#pragma unroll
    for (int first = 0; first < E; first += N) {
      const Vec<M, N> row = decode_slot<M>(dtype, slot.read(first));
#pragma unroll
      for (int i = 0; i < N; ++i) words[first + i] = to_word<Word>(row[i]);
    }
  }

  template <typename M, typename T>
  FASTOPS_DEVICE void store(const Slot<T, E>& slot, const Encoding& to) const {
    constexpr int N = Slot<T, E>::kRowVecSize;
#pragma unroll
    for (int first = 0; first < E; first += N) {
      const auto row = Vec<M, N>::generate([&](int i) { return from_word<M>(words[first + i]); });
      slot.write(first, cast<T>(to, row));
    }
  }

  FASTOPS_DEVICE void store_saturated(const Slot<uint8_t, E>& slot, DType float8) const {
    constexpr int N = Slot<uint8_t, E>::kRowVecSize;
#pragma unroll
    for (int first = 0; first < E; first += N) {
      const auto row = Vec<float, N>::generate([&](int i) -> float { return words[first + i]; });
      slot.write(first, encoding::saturated_float8(float8, row));
    }
  }
};

}  // namespace fastops::fuse
