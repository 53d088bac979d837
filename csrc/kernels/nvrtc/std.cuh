// NVRTC has no standard library. This is as much of it as the evaluator's device headers use, and
// stands in for every standard header that they include.
#pragma once

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using uintptr_t = unsigned long;

#define INT16_MAX 0x7fff
#define INT32_MAX 0x7fffffff
#define INT32_MIN (-INT32_MAX - 1)
#define FLT_MAX 0x1.fffffep127f

#define __assert_fail(...) __assertfail(__VA_ARGS__, sizeof(char))

namespace std {

template <typename T, T kValue>
struct integral_constant {
  static constexpr T value = kValue;
  constexpr operator T() const { return kValue; }
};
using true_type = integral_constant<bool, true>;
using false_type = integral_constant<bool, false>;

template <bool, typename T, typename>
struct conditional {
  using type = T;
};
template <typename T, typename F>
struct conditional<false, T, F> {
  using type = F;
};
template <bool kHolds, typename T, typename F>
using conditional_t = typename conditional<kHolds, T, F>::type;

template <typename, typename>
constexpr bool is_same_v = false;
template <typename T>
constexpr bool is_same_v<T, T> = true;

template <typename>
constexpr bool is_pointer_v = false;
template <typename T>
constexpr bool is_pointer_v<T*> = true;

template <typename T>
constexpr bool is_integral_v = requires(T x) { x % x; };
template <typename T>
constexpr bool is_arithmetic_v = requires(T x) { x * x; };
template <typename F, typename... T>
constexpr bool is_invocable_v = requires(F f, T... x) { f(x...); };

// For 32 and 64 bits.
template <typename T>
using make_unsigned_t = conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
template <typename... T>
using common_type_t = decltype((T() + ...));

// For floats and signed integers.
template <typename T>
struct numeric_limits {
  static constexpr bool has_infinity = !is_integral_v<T>;
  static constexpr T infinity() {
    return has_infinity ? T(__builtin_bit_cast(float, 0x7f800000)) : T();
  }
  static constexpr T max() { return ~uint64_t() >> (65 - 8 * sizeof(T)); }
  static constexpr T min() { return -max() - 1; }
};

template <typename T>
constexpr T min(T a, T b) {
  return b < a ? b : a;
}
template <typename T>
constexpr T max(T a, T b) {
  return a < b ? b : a;
}
template <typename T>
constexpr T max(initializer_list<T> values) {
  T most = *values.begin();
  for (const T value : values) most = max(most, value);
  return most;
}
template <typename T>
constexpr T clamp(T x, T low, T high) {
  return min(max(x, low), high);
}

template <typename T>
constexpr int bit_width(T x) {
  return x ? 1 + bit_width<T>(x >> 1) : 0;
}

template <typename T, size_t kCount>
constexpr size_t size(const T (&)[kCount]) {
  return kCount;
}

// Only declarations of host functions name it.
template <typename>
class span;

template <typename T>
class optional {
 public:
  constexpr optional() = default;
  constexpr optional(T value) : value_(value), has_value_(true) {}

  constexpr explicit operator bool() const { return has_value_; }
  constexpr T operator*() const { return value_; }
  constexpr T value_or(T other) const { return has_value_ ? value_ : other; }

 private:
  T value_{};
  bool has_value_ = false;
};

}  // namespace std
