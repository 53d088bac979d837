#include "ops/bounds.h"

#include <cmath>
#include <limits>

#include "ops/torch_rules.h"

namespace fastops {
namespace {

template <typename M>
constexpr M kInfinity = std::numeric_limits<M>::infinity();

template <typename M>
std::optional<M> to_math(const Bound& bound, M absent) {
  if (!bound) return absent;
  if (!bound->isFloatingPoint()) return static_cast<M>(bound->toLong());
  const double value = bound->toDouble();
  if (!std::isinf(value) && !(std::abs(value) <= std::numeric_limits<M>::max()))
    return std::nullopt;
  return static_cast<M>(value);
}

template <typename M>
M rounded_to(DType dtype, M value) {
  if (dtype == DType::kFloat16) return static_cast<float>(at::Half(value));
  if (dtype == DType::kBFloat16) return static_cast<float>(at::BFloat16(value));
  return value;
}

// The first value past `edge` in `direction`. NaN, which nothing compares to, if there is none.
template <typename M>
M just_past(M edge, M direction) {
  return edge == direction ? std::numeric_limits<M>::quiet_NaN() : std::nextafter(edge, direction);
}

template <typename M>
std::optional<kernels::FloatBounds> bounds_in(Op op, DType dtype, const Bound& low_bound,
                                              const Bound& high_bound) {
  const auto low = to_math<M>(low_bound, -kInfinity<M>),
             high = to_math<M>(high_bound, kInfinity<M>);
  if (!low || !high) return std::nullopt;

  // clamp's backward compares in the tensor's dtype and stops NaN. The activations' compares in the
  // arithmetic type and lets NaN through.
  const bool is_activation = !is_clamp(op);
  const bool ties_pass = !is_activation && torch_rules::kClampPassesTies;
  const auto pass_edge = [&](const Bound& bound, M value, M inward) {
    const M edge = is_activation ? value : rounded_to(dtype, value);
    return bound && !ties_pass ? just_past(edge, inward) : edge;
  };

  // Where zeros are ordered, a bound of zero also replaces the zero of the other sign.
  const auto threshold = [](M value, M inward) {
    const bool catches_other_zero =
        torch_rules::kClampOrdersZeros && value == 0 && std::signbit(value) == std::signbit(inward);
    return catches_other_zero ? just_past(value, inward) : value;
  };

  return kernels::FloatBounds{*low,
                              *high,
                              threshold(*low, kInfinity<M>),
                              threshold(*high, -kInfinity<M>),
                              pass_edge(low_bound, *low, kInfinity<M>),
                              pass_edge(high_bound, *high, -kInfinity<M>),
                              is_activation};
}

template <typename T>
std::optional<int64_t> to_integer(Op op, const Bound& bound, T absent) {
  if (!bound) return absent;
  // A float bound makes clamp promote, while hardtanh truncates it.
  if (bound->isFloatingPoint() && (is_clamp(op) || !(std::abs(bound->toDouble()) < 0x1p62)))
    return std::nullopt;
  const int64_t value = bound->toLong();
  if (value < std::numeric_limits<T>::min() || value > std::numeric_limits<T>::max())
    return std::nullopt;
  return value;
}

}  // namespace

std::optional<kernels::FloatBounds> float_bounds(Op op, DType dtype, const Bound& low,
                                                 const Bound& high) {
  return dtype == DType::kFloat64 ? bounds_in<double>(op, dtype, low, high)
                                  : bounds_in<float>(op, dtype, low, high);
}

std::optional<std::pair<int64_t, int64_t>> integer_bounds(Op op, DType dtype,
                                                          const Bound& low_bound,
                                                          const Bound& high_bound) {
  return dispatch_integer(dtype, [&](auto t) -> std::optional<std::pair<int64_t, int64_t>> {
    using Limits = std::numeric_limits<decltype(t)>;
    const auto low = to_integer(op, low_bound, Limits::min()),
               high = to_integer(op, high_bound, Limits::max());
    if (!low || !high) return std::nullopt;
    return std::pair(*low, *high);
  });
}

}  // namespace fastops
