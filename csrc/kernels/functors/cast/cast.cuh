// Copies between dtypes. There is one kernel per pair of widths, which picks the types once per
// vector and converts through float, or through double where float would round too early.
#pragma once

#include "kernels/core/decode.cuh"
#include "kernels/functors/cast/parts.cuh"
#include "kernels/map/run.cuh"

namespace fastops::kernels {

template <typename To, typename From>
struct Cast {
  using Out = To;
  using Inputs = std::tuple<From>;
  static constexpr map::Traits kTraits{.takes = map::Takes::kVectors};
  using Via =
      std::conditional_t<sizeof(To) == 8 || (sizeof(From) == 8 && sizeof(To) == 1), double, float>;
  Encoding to;
  DType from;

  template <int N>
  FASTOPS_DEVICE Vec<To, N> operator()(const Vec<From, N>& x) const {
    if constexpr (sizeof(From) == 8 && sizeof(To) == 2) {
      const auto narrow = [&](From b) { return before_downcast(to, bit_cast<double>(b)); };
      if (from == DType::kFloat64)
        return encode<To, Encodes::kCasts>(to, transform<Via>(narrow, x));
    }
    return encode<To, Encodes::kCasts>(to, decode<Via>(from, x));
  }
};

template <typename To>
Status cast_to(const Encoding& to, DType from, map::Problem& problem, const Context& context) {
  return dispatch_dtype_width(from, [&](auto in) -> Status {
    if constexpr (sizeof(To) + sizeof(in) > 2) {
      return map::run(Cast<To, decltype(in)>{to, from}, problem, context);
    } else {
      return kUnsupportedDType;
    }
  });
}

}  // namespace fastops::kernels
