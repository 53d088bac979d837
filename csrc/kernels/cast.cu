// Copies between dtypes. There is one kernel per pair of widths, which picks the types once per
// vector and converts through float, or through double where float would round too early.
#include "kernels/common/convert.cuh"
#include "kernels/kernels.h"
#include "kernels/map/map.cuh"

namespace fastops::kernels {

// The hardware saturates. PyTorch overflows to NaN (e4m3, in some versions) or infinity (e5m2),
// whose codes follow the largest finite ones.
FASTOPS_DEVICE uint8_t to_e4m3(float x) { return to_e4m3_saturating(x) | (fabsf(x) > 464.0f); }
FASTOPS_DEVICE uint8_t to_e5m2(float x) { return to_e5m2_saturating(x) + (fabsf(x) >= 61440.0f); }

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
    if constexpr (sizeof(From) == 8 && sizeof(To) == 2) {
      const auto narrow = [&](From b) { return before_narrowing(bit_cast<double>(b)); };
      if (from == DType::kFloat64) return encode(transform<Via>(narrow, x));
    }
    return encode(decode<Via>(from, x));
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
    } else {
      return encode_float<To>(to, x);
    }
  }
};

Status cast(DType to, DType from, CastRules rules, const map::Call& call) {
  return dispatch_widths(to, from, [&](auto out, auto in) -> Status {
    if constexpr (sizeof(out) + sizeof(in) > 2) {
      return map::run(Cast<decltype(out), decltype(in)>{{}, to, from, rules}, call);
    }
    throw std::logic_error("fastops: can_cast() excludes these widths");
  });
}

}  // namespace fastops::kernels
