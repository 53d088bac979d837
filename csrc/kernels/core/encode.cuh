// From numbers to elements whose dtype is chosen at run time, once per vector. A kernel that writes
// this way is instantiated per width and not per dtype.
#pragma once

#include "kernels/core/vec.cuh"

namespace fastops {

// What a kernel may be asked to write. Each has only the code that it needs.
enum class Encodes {
  kFloats,      // Floats of 16 bits or more.
  kSaturating,  // Any dtype but bool. Integers and float8 saturate, and NaN is 0 in an integer.
  kCasts,       // Floats and bytes, which overflow as in PyTorch's casts.
};

struct Encoding {
  DType dtype;

  // For kSaturating.
  bool is_integer = false;
  bool rounds = false;  // To a whole number, half to even. Otherwise integers truncate.

  // For kCasts, whose results depend on the version of PyTorch.
  bool e4m3_saturates = false;
  bool double_rounds_twice = false;  // Through float, on its way to 16 or 8 bits.
};

// Rounds to the odd neighbour, after which rounding to fewer bits is as if it were the only one.
FASTOPS_DEVICE float round_to_odd(float x) { return x; }
FASTOPS_DEVICE float round_to_odd(double x) {
  const float nearest = x;
  const uint32_t bits = bit_cast<uint32_t>(nearest);
  if (nearest == x || bits & 1) return nearest;
  return bit_cast<float>(fabs(nearest) < fabs(x) ? bits + 1 : bits - 1);
}

// The float that a cast to 16 or 8 bits starts from.
FASTOPS_DEVICE float before_downcast(const Encoding&, float x) { return x; }
FASTOPS_DEVICE float before_downcast(const Encoding& to, double x) {
  return to.double_rounds_twice ? static_cast<float>(x) : round_to_odd(x);
}

namespace encoding {

template <typename To, typename M, int N>
FASTOPS_DEVICE Vec<To, N> wide_floats(DType to, const Vec<M, N>& x) {
  if constexpr (sizeof(To) == 2) {
    const auto as = [&](auto t) {
      return bit_cast<Vec<To, N>>(transform<decltype(t)>([](M v) { return round_to_odd(v); }, x));
    };
    return to == DType::kBFloat16 ? as(BFloat16{}) : as(Half{});
  } else {
    return transform<To>([](M v) { return bit_cast<To>(static_cast<Math<To>>(v)); }, x);
  }
}

template <typename M, int N>
FASTOPS_DEVICE Vec<uint8_t, N> saturated_float8(DType to, const Vec<M, N>& x) {
  const auto in_pairs = [&](auto convert) {
    Vec<uint8_t, N> result;
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      const uint32_t pair = convert(round_to_odd(x[i]), N > 1 ? round_to_odd(x[(i + 1) % N]) : 0);
      result.words[i / 4] += pair << i % 4 * 8;
    }
    return result;
  };
  if (to == DType::kFloat8E4M3) {
    return in_pairs([](float a, float b) { return to_e4m3_pair_saturating(a, b); });
  }
  return in_pairs([](float a, float b) { return to_e5m2_pair_saturating(a, b); });
}

template <typename To, typename M, int N>
FASTOPS_DEVICE Vec<To, N> saturated_integers(DType to, Vec<M, N> x, bool rounds) {
  // Only the conversion from float to 32 bits makes NaN 0 by itself.
  if constexpr (sizeof(M) == 8) x = transform<M>([](M v) { return v == v ? v : 0; }, x);
  if constexpr (sizeof(To) == 8) {
    return transform<To>([&](M v) { return to_int64(rounds ? rint(v) : v); }, x);
  } else {
    const auto whole = rounds ? transform<int32_t>([](M v) { return to_nearest_int32(v); }, x)
                              : transform<int32_t>([](M v) { return to_int32(v); }, x);
    if constexpr (sizeof(To) == 1) {
      const auto packed = [&](auto is_signed) {
        Vec<To, N> result;
#pragma unroll
        for (int i = (N - 1) / 2 * 2; i >= 0; i -= 2) {
          uint32_t& word = result.words[i / 4];
          word = push_bytes<decltype(is_signed)::value>(whole[i], whole[(i + 1) % N], word);
        }
        return result;
      };
      return to == DType::kInt8 ? packed(std::true_type{}) : packed(std::false_type{});
    } else {
      constexpr int32_t kMost = sizeof(To) == 2 ? INT16_MAX : INT32_MAX;
      return transform<To>([](int32_t v) { return at_most(at_least(v, -kMost - 1), kMost); },
                           whole);
    }
  }
}

// The hardware saturates. PyTorch overflows to NaN (e4m3, in some versions) or infinity (e5m2),
// whose codes follow the largest finite ones.
FASTOPS_DEVICE uint8_t to_e4m3(float x) { return to_e4m3_saturating(x) | (fabsf(x) > 464.0f); }
FASTOPS_DEVICE uint8_t to_e5m2(float x) { return to_e5m2_saturating(x) + (fabsf(x) >= 61440.0f); }

template <typename M, int N>
FASTOPS_DEVICE Vec<uint8_t, N> cast_bytes(const Encoding& to, const Vec<M, N>& x) {
  const auto each = [&](auto f) { return transform<uint8_t>(f, x); };
  // Integers wrap, after saturating to the same wider type as in PyTorch.
  if (to.dtype == DType::kUInt8) return each([](M v) { return to_int64(v); });
  if (to.dtype == DType::kInt8) return each([](M v) { return to_int32(v); });
  if (to.dtype == DType::kBool) return each([](M v) { return v != 0; });
  if (to.dtype == DType::kFloat8E5M2) {
    return each([&](M v) { return to_e5m2(before_downcast(to, v)); });
  }
  if (to.e4m3_saturates) {
    return each([&](M v) { return to_e4m3_saturating(before_downcast(to, v)); });
  }
  return each([&](M v) { return to_e4m3(before_downcast(to, v)); });
}

}  // namespace encoding

// `To` is the Bits of the dtype's width. A float is rounded once.
template <typename To, Encodes kEncodes, typename M, int N>
FASTOPS_DEVICE Vec<To, N> encode(const Encoding& to, Vec<M, N> x) {
  static_assert(sizeof(To) > 1 || kEncodes != Encodes::kFloats, "float8 needs an overflow rule");
  if constexpr (kEncodes == Encodes::kSaturating) {
    if (to.is_integer) return encoding::saturated_integers<To>(to.dtype, x, to.rounds);
    if (to.rounds) x = transform<M>([](M v) { return rint(v); }, x);
  }
  if constexpr (sizeof(To) > 1) {
    return encoding::wide_floats<To>(to.dtype, x);
  } else if constexpr (kEncodes == Encodes::kSaturating) {
    return encoding::saturated_float8(to.dtype, x);
  } else {
    return encoding::cast_bytes(to, x);
  }
}

}  // namespace fastops
