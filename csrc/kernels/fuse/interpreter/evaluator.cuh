// Runs a program on the elements in a thread's slots. It knows nothing of global memory, so any
// kernel that fills the slots can use it.
//
// All threads take the same branch. Choosing it takes about 10 instructions, and far longer than
// that in waiting: for the instruction, for the jump table, and for the jump. A thread's 16
// elements share the instructions, and other warps fill the waits.
#pragma once

#include "kernels/fuse/interpreter/arithmetic.cuh"
#include "kernels/fuse/interpreter/registers.cuh"
#include "kernels/fuse/isa/code.h"
#include "kernels/fuse/thread/dispatch.cuh"

namespace fastops::fuse {

// Calls `execute(instruction, M{})` for each from `place` on, where M is its type, until that
// returns false.
template <typename Word, typename F>
FASTOPS_DEVICE void run_from(const Code<Word>& code, int place, F execute) {
  const auto goes_on = [&](const Instruction<Word> step) FASTOPS_INLINE_LAMBDA {
    if constexpr (sizeof(Word) == 8) {
      if (step.type() == DType::kInt64) return execute(step, int64_t{});
      if (step.type() == DType::kFloat64) return execute(step, double{});
    }
    return execute(step, float{});
  };
  const char* const first = reinterpret_cast<const char*>(code.instructions);
#pragma unroll 1
  while (goes_on(*reinterpret_cast<const Instruction<Word>*>(first + place))) {
    place += sizeof(Instruction<Word>);
  }
}

// Has `machine` execute the one or two steps of a case.
template <typename M, const Cases& kList, int kNumber, typename Machine, typename Word>
FASTOPS_DEVICE void execute_case(Machine& machine, const Instruction<Word>& step) {
  constexpr Case kCase = kList.list[kNumber];
  // Only a move may find any dtype. A slot that stands for y has float32 or a case of its own.
  const DType given = kCase.first <= Opcode::kStoreY ? step.slot_dtype() : DType::kFloat32;
  const DType dtype = kCase.slot_dtype == DType::kOpaque ? given : kCase.slot_dtype;
  machine.template execute<M, kCase.first>(step, step.first_slot(), dtype);
  if constexpr (kCase.second) {
    const int slot = has_slot(kCase.first) ? step.second_slot() : step.first_slot();
    machine.template execute<M, *kCase.second>(step, slot, dtype);
  }
}

template <typename Word, int E>
class RowEvaluator;

// Says which of a thread's elements count. The others hold anything.
struct NoBounds {
  FASTOPS_DEVICE auto test() const {
    return [](int) { return true; };
  }
};

template <typename Word, int E, typename Bounds = NoBounds>
class Evaluator {
  using enum Opcode;
  using enum DType;
  using Values = Register<Word, E>;

 public:
  FASTOPS_DEVICE Evaluator(const Slots<E>& slots, const Code<Word>& code, Bounds bounds = {})
      : slots_(slots), code_(code), bounds_(bounds) {}

  FASTOPS_DEVICE void run() {
    run_from(code_, 0, [&]<typename M>(const Instruction<Word>& step, M) FASTOPS_INLINE_LAMBDA {
      return dispatch<kCases.count_for<Word>()>(
          step.switch_case, [&](auto number) { execute_case<M, kCases, number>(*this, step); });
    });
  }

  template <typename M, Opcode kOpcode>
  FASTOPS_DEVICE void execute(const Instruction<Word>& step, int slot, DType dtype) {
    constexpr float kLog2E = 1.4426950408889634f;
    const M a = from_word<M>(step.a), b = from_word<M>(step.b);

    // Each takes a function of (x, y), or of x, for the types that have such a step.
    constexpr bool kIsReal = !std::is_integral_v<M>, kIsFloat = std::is_same_v<M, float>;
    const auto only_if = [&]<bool kExists>(std::bool_constant<kExists>, auto f) {
      if constexpr (kExists) {
        assign<M>(x_, f);
      } else {
        __builtin_unreachable();
      }
    };
    const auto any = [&](auto f) { assign<M>(x_, f); };
    const auto real_pair = [&](auto f) { only_if(std::bool_constant<kIsReal>{}, f); };
    const auto real = [&](auto f) { real_pair([&](auto x, M) { return f(x); }); };
    const auto integer = [&](auto f) { only_if(std::bool_constant<!kIsReal>{}, f); };
    const auto fast = [&](float factor, auto f) {
      only_if(std::bool_constant<kIsFloat>{}, [&](auto x, M) { return f(x * factor); });
    };
    const auto of_slot = [&](auto f) {
      if constexpr (!kIsFloat) __builtin_unreachable();
      combine_floats(slot, dtype, f);
    };
    const auto add_product = [&](float sign) {
      if constexpr (!kIsFloat) __builtin_unreachable();
      visit_floats(slot, dtype, [&](int i, float own) {
        x_.words[i] = fmaf(sign * float(y_.words[i]), own, x_.words[i]);
      });
    };
    const auto is_within = [&](M x) { return (a <= x) & (x <= b); };

    // clang-format off
    if constexpr (kOpcode == kLoad) load<M>(x_, slot, dtype);
    if constexpr (kOpcode == kLoadY) load<M>(y_, slot, dtype);
    if constexpr (kOpcode == kStore) store<M>(x_, slot, dtype);
    if constexpr (kOpcode == kStoreY) store<M>(y_, slot, kOwnDType<M>);
    if constexpr (kOpcode == kMoveToY) assign<M>(y_, [](M x, M) { return optimization_barrier(x); });
    if constexpr (kOpcode == kSwap) swap();
    if constexpr (kOpcode == kStoreSaturated && kIsFloat) x_.store_saturated(slots_.template own<uint8_t>(slot), dtype);
    if constexpr (kOpcode == kRoundToBFloat16 && kIsFloat) any([](M x, M) { return bit_cast<float>(to_pair<BFloat16>(0, x).bits); });
    if constexpr (kOpcode == kRoundToHalf && kIsFloat) any([](M x, M) { return to_float(Half{static_cast<uint16_t>(to_pair<Half>(x, 0).bits)}); });
    if constexpr (kOpcode == kFill) any([&](M, M) { return optimization_barrier(a); });
    if constexpr (kOpcode == kFillY) assign<M>(y_, [&](M, M) { return optimization_barrier(a); });

    if constexpr (kOpcode == kAffine) any([&](M x, M) { return multiply_add(x, a, b); });
    if constexpr (kOpcode == kAffineY) assign<M>(y_, [&](M, M y) { return multiply_add(y, a, b); });
    if constexpr (kOpcode == kAffineFromY) any([&](M, M y) { return multiply_add(y, a, b); });
    if constexpr (kOpcode == kScaleAdd) any([&](M x, M y) { return multiply_add(x, a, y); });
    if constexpr (kOpcode == kAddScaled) any([&](M x, M y) { return multiply_add(y, a, x); });
    if constexpr (kOpcode == kMultiply) any([&](M x, M y) { return multiply_add(x, y, b); });
    if constexpr (kOpcode == kAffineMultiply) real_pair([&](auto x, M y) { return fma(x, a, b) * y; });
    if constexpr (kOpcode == kMultiplyAdd) multiply_add_slot<M>(slot);
    if constexpr (kOpcode == kSquare) any([&](M x, M) { return multiply_add(x, x, b); });
    if constexpr (kOpcode == kDivide) divide<M>([](M x, M) { return x; }, [](M, M y) { return y; });
    if constexpr (kOpcode == kPower) real_pair([](auto x, M y) { return power(x, y); });

    if constexpr (kOpcode == kScaleAddSlot) of_slot([&](float x, float y) { return fmaf(x, a, y); });
    if constexpr (kOpcode == kAddScaledSlot) of_slot([&](float x, float y) { return fmaf(y, a, x); });
    if constexpr (kOpcode == kMultiplySlot) of_slot([&](float x, float y) { return fmaf(x, y, b); });
    if constexpr (kOpcode == kAffineMultiplySlot) of_slot([&](float x, float y) { return fmaf(x, a, b) * y; });
    if constexpr (kOpcode == kSelectWithinSlot) of_slot([&](float x, float y) { return is_within(y) ? x : 0; });
    if constexpr (kOpcode == kAddProduct) add_product(1);
    if constexpr (kOpcode == kSubtractProduct) add_product(-1);

    if constexpr (kOpcode == kMaximum) any([](M x, M y) { return larger(x, y); });
    if constexpr (kOpcode == kMinimum) any([](M x, M y) { return smaller(x, y); });
    if constexpr (kOpcode == kClamp) any([&](M x, M) { return smaller(larger(x, a), b); });
    if constexpr (kOpcode == kClampKeepingZeros) any([&](M x, M) { return at_most(at_least(x, a), b); });

    if constexpr (kOpcode == kLess) any([](M x, M y) { return x < y; });
    if constexpr (kOpcode == kLessEqual) any([](M x, M y) { return x <= y; });
    if constexpr (kOpcode == kGreater) any([](M x, M y) { return x > y; });
    if constexpr (kOpcode == kGreaterEqual) any([](M x, M y) { return x >= y; });
    if constexpr (kOpcode == kEqual) any([](M x, M y) { return x == y; });
    if constexpr (kOpcode == kNotEqual) any([](M x, M y) { return x != y; });
    if constexpr (kOpcode == kLessConstant) any([&](M x, M) { return x < a; });
    if constexpr (kOpcode == kLessEqualConstant) any([&](M x, M) { return x <= a; });
    if constexpr (kOpcode == kGreaterConstant) any([&](M x, M) { return x > a; });
    if constexpr (kOpcode == kGreaterEqualConstant) any([&](M x, M) { return x >= a; });
    if constexpr (kOpcode == kEqualConstant) any([&](M x, M) { return x == a; });
    if constexpr (kOpcode == kNotEqualConstant) any([&](M x, M) { return x != a; });
    if constexpr (kOpcode == kWithin) real([&](auto x) { return is_within(x); });

    if constexpr (kOpcode == kSelectWithin) real_pair([&](auto x, M y) { return is_within(y) ? x : 0; });
    if constexpr (kOpcode == kMaximumGradient && kIsReal) share<M>(slot, [](M y, M rival) { return y < rival; });
    if constexpr (kOpcode == kMinimumGradient && kIsReal) share<M>(slot, [](M y, M rival) { return y > rival; });

    if constexpr (kOpcode == kSelect) choose(slot, [](bool c, Word x, Word y) { return c ? x : y; });
    if constexpr (kOpcode == kSelectSwapped) choose(slot, [](bool c, Word x, Word y) { return c ? y : x; });
    if constexpr (kOpcode == kSelectConstant) choose(slot, [&](bool c, Word x, Word) { return c ? x : step.a; });
    if constexpr (kOpcode == kSelectConstantSwapped) choose(slot, [&](bool c, Word x, Word) { return c ? step.a : x; });

    if constexpr (kOpcode == kAnd) integer([](auto x, M y) { return x & y; });
    if constexpr (kOpcode == kOr) integer([](auto x, M y) { return x | y; });
    if constexpr (kOpcode == kXor) integer([](auto x, M y) { return x ^ y; });

    if constexpr (kOpcode == kAbs) real([](auto x) { return fabs(x); });
    if constexpr (kOpcode == kRound) real([](auto x) { return rint(x); });
    if constexpr (kOpcode == kFloor) real([](auto x) { return floor(x); });
    if constexpr (kOpcode == kCeil) real([](auto x) { return ceil(x); });
    if constexpr (kOpcode == kTrunc) real([](auto x) { return trunc(x); });
    if constexpr (kOpcode == kReciprocal) divide<M>([](M, M) { return M(1); }, [](M x, M) { return x; });
    if constexpr (kOpcode == kSqrt) real([](auto x) { return sqrt(x); });
    if constexpr (kOpcode == kRsqrt) real([](auto x) { return reciprocal_sqrt(x); });
    if constexpr (kOpcode == kExp) real([](auto x) { return exp(x); });
    if constexpr (kOpcode == kExpm1) real([](auto x) { return expm1(x); });
    if constexpr (kOpcode == kLog) real([](auto x) { return log(x); });
    if constexpr (kOpcode == kLog1p) real([](auto x) { return log1p(x); });
    if constexpr (kOpcode == kSin) real([](auto x) { return sine(x); });
    if constexpr (kOpcode == kCos) real([](auto x) { return cosine(x); });
    if constexpr (kOpcode == kTanh) real([](auto x) { return tanh(x); });
    if constexpr (kOpcode == kErf) real([](auto x) { return erf(x); });

    if constexpr (kOpcode == kFastExp) fast(a * kLog2E, [](float x) { return approximate_exp2_in_full_range(x); });
    if constexpr (kOpcode == kFastTanh) fast(a, [](float x) { return approximate_tanh(x); });
    if constexpr (kOpcode == kFastSigmoid) fast(a * -kLog2E, [](float x) { return approximate_reciprocal(1 + approximate_exp2(x)); });
    // clang-format on
  }

 private:
  template <typename, int>
  friend class RowEvaluator;

  template <typename M>
  static constexpr DType kOwnDType = std::is_integral_v<M> ? kInt64 : kMathDType<M>;

  template <typename M, typename F>
  FASTOPS_DEVICE void assign(Values& to, F f) {
#pragma unroll
    for (int i = 0; i < E; ++i) {
      to.words[i] = to_word<Word, M>(f(from_word<M>(x_.words[i]), from_word<M>(y_.words[i])));
    }
  }

  FASTOPS_DEVICE void swap() {
#pragma unroll
    for (int i = 0; i < E; ++i) {
      const Word x = optimization_barrier(x_.words[i]);
      x_.words[i] = optimization_barrier(y_.words[i]);
      y_.words[i] = optimization_barrier(x);
    }
  }

  // The wide kernels have no case for a move of any one dtype, so they try this one first.
  template <typename M>
  static FASTOPS_DEVICE bool is_usual_when_wide(DType dtype) {
    return sizeof(Word) == 8 && dtype == kOwnDType<M>;
  }

  template <typename M>
  FASTOPS_DEVICE void load(Values& to, int slot, DType dtype) {
    if (is_usual_when_wide<M>(dtype)) {
      return to.template load<M>(slots_.template own<Bits<sizeof(M)>>(slot), kOwnDType<M>);
    }
    with_width(width_of(dtype), [&](auto bits) {
      to.template load<M>(slots_.template own<decltype(bits)>(slot), dtype);
    });
  }

  template <typename M>
  FASTOPS_DEVICE void store(const Values& from, int slot, DType dtype) {
    if (is_usual_when_wide<M>(dtype)) {
      return from.template store<M>(slots_.template own<Bits<sizeof(M)>>(slot), {kOwnDType<M>});
    }
    const Encoding to{.dtype = dtype,
                      .e4m3_saturates = code_.rules.e4m3_saturates,
                      .double_rounds_twice = code_.rules.double_rounds_twice};
    with_width(width_of(dtype), [&](auto bits) {
      from.template store<M>(slots_.template own<decltype(bits)>(slot), to);
    });
  }

  // Calls f(i, the slot's element i).
  template <typename T, typename F>
  FASTOPS_DEVICE void visit(int place, F f) const {
    constexpr int N = Slot<T, E>::kRowVecSize;
    const Slot<T, E> slot = slots_.template own<T>(place);
#pragma unroll
    for (int first = 0; first < E; first += N) {
      const Vec<T, N> row = slot.read(first);
#pragma unroll
      for (int i = 0; i < N; ++i) f(first + i, row[i]);
    }
  }

  template <typename F>
  FASTOPS_DEVICE void visit_floats(int slot, DType dtype, F f) const {
    const auto as = [&]<typename T>(T) { visit<T>(slot, [&](int i, T own) { f(i, widen(own)); }); };
    dtype == kBFloat16 ? as(BFloat16{}) : dtype == kFloat16 ? as(Half{}) : as(float{});
  }

  // x = f(the slot's element, x, y)
  template <typename T, typename F>
  FASTOPS_DEVICE void combine(int slot, F f) {
    visit<T>(slot, [&](int i, T own) { x_.words[i] = f(own, x_.words[i], y_.words[i]); });
  }

  // x = f(x, the slot's element)
  template <typename F>
  FASTOPS_DEVICE void combine_floats(int slot, DType dtype, F f) {
    visit_floats(slot, dtype, [&](int i, float own) { x_.words[i] = f(x_.words[i], own); });
  }

  // `add` puts an element's operands to a check.
  template <typename F>
  FASTOPS_DEVICE bool is_moderate(F add) const {
    const auto passes = [&](auto in_bounds) {
      DivisionCheck check;
#pragma unroll
      for (int i = 0; i < E; ++i) {
        if (in_bounds(i)) add(check, i);
      }
      return check.passes();
    };
    // Leaving out what does not exist takes longer, and is seldom needed.
    if (passes(NoBounds().test())) return true;
    return !std::is_same_v<Bounds, NoBounds> && passes(bounds_.test());
  }

  // x = f(x, y) / g(x, y)
  template <typename M, typename F, typename G>
  FASTOPS_DEVICE void divide(F f, G g) {
    if constexpr (std::is_integral_v<M>) {
      __builtin_unreachable();
    } else if constexpr (sizeof(Word) == 8 || E == 1) {
      assign<M>(x_, [&](M x, M y) { return f(x, y) / g(x, y); });
    } else {
      const auto add = [&](DivisionCheck& check, int i) {
        check.add_dividend(f(x_.words[i], y_.words[i]));
        check.add_divisor(g(x_.words[i], y_.words[i]));
      };
      if (is_moderate(add)) {
        assign<M>(x_, [&](M x, M y) {
          return moderate_quotient(f(x, y), g(x, y), moderate_inverse(g(x, y)));
        });
      } else {
        assign<M>(x_, [&](M x, M y) { return any_quotient(f(x, y), g(x, y)); });
      }
    }
  }

  template <typename F>
  FASTOPS_DEVICE void choose(int slot, F f) {
    combine<uint8_t>(slot, f);
  }

  template <typename M, typename F>
  FASTOPS_DEVICE void share(int slot, F loses) {
    combine<M>(slot, [&](M rival, M x, M y) {
      return loses(y, rival) ? 0 : y == rival ? x / 2 : x;
    });
  }

  template <typename M>
  FASTOPS_DEVICE void multiply_add_slot(int slot) {
    combine<M>(slot, [](M addend, Word x, Word y) {
      return to_word<Word>(multiply_add(from_word<M>(x), from_word<M>(y), addend));
    });
  }

  const Slots<E> slots_;
  const Code<Word>& code_;
  const Bounds bounds_;
  Values x_, y_;
};

}  // namespace fastops::fuse
