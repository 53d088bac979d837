#include "ops/bounds.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/where.h>
#include <c10/util/bit_cast.h>

#include <cmath>
#include <limits>

#include "runtime/torch_rules.h"

namespace fastops {
namespace {

template <typename M>
constexpr M kInfinity = std::numeric_limits<M>::infinity();

template <typename M>
std::optional<M> to_math(const Bound& bound, M absent) {
  if (!bound) return absent;
  if (!bound->isFloatingPoint()) return static_cast<M>(bound->toLong());
  const double value = bound->toDouble();
  if (!std::isinf(value) && !(std::abs(value) <= std::numeric_limits<M>::max())) {
    return std::nullopt;
  }
  return static_cast<M>(value);
}

template <typename T>
using BitPattern = std::conditional_t<sizeof(T) == 2, uint16_t,
                                      std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;

template <typename T>
uint64_t bits_of(T value) {
  return c10::bit_cast<BitPattern<T>>(value);
}

// The least T that is not below `value`, or with `strictly`, that is above it. None above infinity.
template <typename T, typename M>
std::optional<T> least_from(M value, bool strictly) {
  const T nearest = value;
  const M rounded = nearest;
  if (rounded > value || (rounded == value && !strictly)) return nearest;
  if (rounded == kInfinity<M>) return std::nullopt;
  const BitPattern<T> next = rounded == 0 ? 1 : bits_of(nearest) + (rounded > 0 ? 1 : -1);
  return c10::bit_cast<T>(next);
}

template <typename T, typename M>
std::optional<T> greatest_up_to(M value, bool strictly) {
  const std::optional<T> mirrored = least_from<T>(-value, strictly);
  return mirrored ? std::optional<T>(-static_cast<M>(*mirrored)) : std::nullopt;
}

template <typename T>
std::optional<kernels::FloatBounds> bounds_in(BoundRule rule, const Bound& low_bound,
                                              const Bound& high_bound) {
  using M = at::opmath_type<T>;
  const auto lowest = to_math<M>(low_bound, -kInfinity<M>),
             highest = to_math<M>(high_bound, kInfinity<M>);
  if (!lowest || !highest) return std::nullopt;
  const M low = *lowest, high = *highest;

  // Where zeros are ordered, a bound of zero also replaces the zero of the other sign.
  const auto is_zero = [](M bound, bool negative) {
    return torch_rules::kClampOrdersZeros && bound == 0 && std::signbit(bound) == negative;
  };
  const T below = low > high ? T(kInfinity<M>) : *least_from<T>(low, is_zero(low, false));
  const T above = *greatest_up_to<T>(high, is_zero(high, true));

  // clamp's backward rounds the bounds to the dtype and stops NaN. The activations' does neither.
  const bool is_activation = rule == BoundRule::kAsActivation;
  const bool ties_stop = is_activation || !torch_rules::kClampPassesTies;
  const auto edge = [&](M bound) { return is_activation ? bound : static_cast<M>(T(bound)); };
  auto pass_low = least_from<T>(edge(low), low_bound && ties_stop);
  auto pass_high = greatest_up_to<T>(edge(high), high_bound && ties_stop);
  if (!pass_low || !pass_high) pass_low = kInfinity<M>, pass_high = -kInfinity<M>;

  return kernels::FloatBounds{bits_of<T>(std::min(low, high)),
                              bits_of<T>(high),
                              bits_of(below),
                              bits_of(above),
                              bits_of(*pass_low),
                              bits_of(*pass_high),
                              is_activation};
}

template <typename T>
std::optional<int64_t> to_integer(BoundRule rule, const Bound& bound, T absent) {
  if (!bound) return absent;
  // A float bound makes clamp promote, while hardtanh truncates it.
  if (bound->isFloatingPoint() &&
      (rule == BoundRule::kAsClamp || !(std::abs(bound->toDouble()) < 0x1p62))) {
    return std::nullopt;
  }
  const int64_t value = bound->toLong();
  if (value < std::numeric_limits<T>::min() || value > std::numeric_limits<T>::max()) {
    return std::nullopt;
  }
  return value;
}

template <typename T>
std::optional<kernels::IntegerBounds> integers_in(BoundRule rule, const Bound& low_bound,
                                                  const Bound& high_bound) {
  const auto low = to_integer(rule, low_bound, std::numeric_limits<T>::min()),
             high = to_integer(rule, high_bound, std::numeric_limits<T>::max());
  if (!low || !high) return std::nullopt;
  return {{*low, *high}};
}

}  // namespace

std::optional<kernels::FloatBounds> float_bounds(BoundRule rule, DType dtype, const Bound& low,
                                                 const Bound& high) {
  switch (dtype) {
    case DType::kFloat16: return bounds_in<at::Half>(rule, low, high);
    case DType::kBFloat16: return bounds_in<at::BFloat16>(rule, low, high);
    case DType::kFloat32: return bounds_in<float>(rule, low, high);
    default: return bounds_in<double>(rule, low, high);
  }
}

at::Tensor pass_in_torch(const at::Tensor& grad, const at::Tensor& x, const Bound& low,
                         const Bound& high) {
  if (!low && !high) return grad;
  const at::Tensor wide = x.scalar_type() == at::kDouble ? x : x.detach().to(at::kFloat);
  constexpr bool kTies = torch_rules::kClampPassesTies;
  const auto above = [&] { return kTies ? wide.ge(*low) : wide.gt(*low); };
  const auto below = [&] { return kTies ? wide.le(*high) : wide.lt(*high); };
  return at::where(!high ? above() : !low ? below() : above().logical_and(below()), grad, 0);
}

std::optional<kernels::IntegerBounds> integer_bounds(BoundRule rule, DType dtype, const Bound& low,
                                                     const Bound& high) {
  switch (dtype) {
    case DType::kUInt8: return integers_in<uint8_t>(rule, low, high);
    case DType::kInt8: return integers_in<int8_t>(rule, low, high);
    case DType::kInt16: return integers_in<int16_t>(rule, low, high);
    case DType::kInt32: return integers_in<int32_t>(rule, low, high);
    default: return integers_in<int64_t>(rule, low, high);
  }
}

}  // namespace fastops
