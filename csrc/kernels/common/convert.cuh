// Conversions whose dtypes are chosen at run time, once per vector. A kernel that uses them is
// instantiated per width and not per dtype.
#pragma once

#include "kernels/common/vec.cuh"

namespace fastops {

// The arithmetic type for a conversion between elements of these widths.
template <typename To, typename From>
using MathBetween = std::conditional_t<sizeof(To) == 8 || sizeof(From) == 8, double, float>;

template <typename M, typename From, int N>
FASTOPS_DEVICE Vec<M, N> decode(DType from, const Vec<From, N>& x) {
  const auto each = [&](auto f) { return transform<M>(f, x); };
  if constexpr (sizeof(From) == 1) {
    if (from == DType::kUInt8) {
      return Vec<M, N>::generate([&](int i) { return byte_of(x.words[i / 4], i % 4); });
    }
    if (from == DType::kInt8) return each([](From b) { return bit_cast<int8_t>(b); });
    if (from == DType::kBool) return each([](From b) { return b != 0; });
    if (from == DType::kFloat8E4M3) return each([](From b) { return e4m3_to_float(b); });
    return each([](From b) { return to_float(Half{static_cast<uint16_t>(b << 8)}); });
  } else if constexpr (sizeof(From) == 2) {
    if (from == DType::kBFloat16) return each([](From b) { return to_float(BFloat16{b}); });
    if (from == DType::kFloat16) return each([](From b) { return to_float(Half{b}); });
    return each([](From b) { return bit_cast<int16_t>(b); });
  } else if constexpr (sizeof(From) == 4) {
    if (from == DType::kFloat32) return each([](From b) { return bit_cast<float>(b); });
    return each([](From b) { return bit_cast<int32_t>(b); });
  } else {
    if (from == DType::kFloat64) return each([](From b) { return bit_cast<double>(b); });
    return each([](From b) { return bit_cast<int64_t>(b); });
  }
}

// Rounds to the odd neighbour, after which rounding to fewer bits is as if it were the only one.
FASTOPS_DEVICE float round_to_odd(float x) { return x; }
FASTOPS_DEVICE float round_to_odd(double x) {
  const float nearest = x;
  const uint32_t bits = bit_cast<uint32_t>(nearest);
  if (nearest == x || bits & 1) return nearest;
  return bit_cast<float>(fabs(nearest) < fabs(x) ? bits + 1 : bits - 1);
}

// Rounds once. Float8 saturates.
template <typename To, typename M, int N>
FASTOPS_DEVICE Vec<To, N> encode_float(DType to, const Vec<M, N>& x) {
  if constexpr (sizeof(To) == 1) {
    const auto in_pairs = [&](auto convert) {
      Vec<To, N> result;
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
  } else if constexpr (sizeof(To) == 2) {
    const auto as = [&](auto t) {
      return bit_cast<Vec<To, N>>(transform<decltype(t)>([](M v) { return round_to_odd(v); }, x));
    };
    return to == DType::kBFloat16 ? as(BFloat16{}) : as(Half{});
  } else {
    using Float = std::conditional_t<sizeof(To) == 4, float, double>;
    return transform<To>([](M v) { return bit_cast<To>(static_cast<Float>(v)); }, x);
  }
}

// Truncates, or rounds half to even. Saturates, and makes NaN 0.
template <typename To, typename M, int N>
FASTOPS_DEVICE Vec<To, N> encode_integer(DType to, Vec<M, N> x, bool rounds) {
  // Only the conversion from float to 32 bits does that by itself.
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

// Calls `f` with a value of each of two widths.
template <typename F>
Status dispatch_widths(DType to, DType from, F&& f) {
  return dispatch_width(width_of(to), [&](auto out) {
    return dispatch_width(width_of(from), [&](auto in) -> Status {
      if constexpr (sizeof(out) <= 8 && sizeof(in) <= 8) return f(out, in);
      throw std::logic_error("fastops: no dtype is that wide");
    });
  });
}

}  // namespace fastops
