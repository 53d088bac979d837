// Copies between dtypes. There is one kernel per pair of widths, which picks the types once per
// vector and converts through float, or through double where float would round too early.
#include "kernels/kernels.h"
#include "kernels/map/map.cuh"

namespace fastops::kernels {

// The hardware saturates. PyTorch overflows to NaN (e4m3, in some versions) or infinity (e5m2),
// whose codes follow the largest finite ones.
FASTOPS_DEVICE uint8_t to_e4m3(float x) { return to_e4m3_saturating(x) | (fabsf(x) > 464.0f); }
FASTOPS_DEVICE uint8_t to_e5m2(float x) { return to_e5m2_saturating(x) + (fabsf(x) >= 61440.0f); }

// Rounds to the odd neighbour, after which rounding to fewer bits is as if it were the only one.
FASTOPS_DEVICE float round_to_odd(double x) {
  const float nearest = x;
  const uint32_t bits = bit_cast<uint32_t>(nearest);
  if (nearest == x || bits & 1) return nearest;
  return bit_cast<float>(fabs(nearest) < fabs(x) ? bits + 1 : bits - 1);
}

template <typename To, typename From>
struct Cast : map::TakesVectors {
  using Out = To;
  using Inputs = std::tuple<From>;
  using Via =
      std::conditional_t<sizeof(To) == 8 || (sizeof(From) == 8 && sizeof(To) == 1), double, float>;
  DType to, from;
  CastRules rules;

  FASTOPS_DEVICE float before_narrowing(float x) const { return x; }
  FASTOPS_DEVICE float before_narrowing(double x) const {
    return rules.double_rounds_twice ? static_cast<float>(x) : round_to_odd(x);
  }

  template <int N>
  FASTOPS_DEVICE Vec<To, N> operator()(const Vec<From, N>& x) const {
    return encode(decode(x));
  }

  template <int N>
  FASTOPS_DEVICE Vec<Via, N> decode(const Vec<From, N>& x) const {
    const auto each = [&](auto f) { return transform<Via>(f, x); };
    if constexpr (sizeof(From) == 1) {
      if (from == DType::kUInt8) return each([](From b) { return b; });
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
      if (from == DType::kFloat64 && sizeof(To) == 2)
        return each([&](From b) { return before_narrowing(bit_cast<double>(b)); });
      if (from == DType::kFloat64) return each([](From b) { return bit_cast<double>(b); });
      return each([](From b) { return bit_cast<int64_t>(b); });
    }
  }

  template <int N>
  FASTOPS_DEVICE Vec<To, N> encode(const Vec<Via, N>& x) const {
    const auto each = [&](auto f) { return transform<To>(f, x); };
    if constexpr (sizeof(To) == 1) {
      // Integers wrap, after saturating to the same wider type as in PyTorch.
      if (to == DType::kUInt8) return each([](Via v) { return to_int64(v); });
      if (to == DType::kInt8) return each([](Via v) { return to_int32(v); });
      if (to == DType::kBool) return each([](Via v) { return v != 0; });
      if (to == DType::kFloat8E5M2)
        return each([&](Via v) { return to_e5m2(before_narrowing(v)); });
      if (rules.e4m3_saturates)
        return each([&](Via v) { return to_e4m3_saturating(before_narrowing(v)); });
      return each([&](Via v) { return to_e4m3(before_narrowing(v)); });
    } else if constexpr (sizeof(To) == 2) {
      const auto as = [&](auto t) {
        return bit_cast<Vec<To, N>>(transform<decltype(t)>([](Via v) { return v; }, x));
      };
      return to == DType::kBFloat16 ? as(BFloat16{}) : as(Half{});
    } else {
      return each([](Via v) { return bit_cast<To>(v); });
    }
  }
};

Status cast(DType to, DType from, CastRules rules, const map::Call& call) {
  return dispatch_width(width_of(to), [&](auto t) {
    return dispatch_width(width_of(from), [&](auto f) -> Status {
      using To = decltype(t);
      using From = decltype(f);
      if constexpr (sizeof(To) > 8 || sizeof(From) > 8 || sizeof(To) + sizeof(From) == 2) {
        throw std::logic_error("fastops: can_cast() excludes these widths");
      } else {
        return map::run(Cast<To, From>{{}, to, from, rules}, call);
      }
    });
  });
}

}  // namespace fastops::kernels
