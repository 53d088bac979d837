// Runs a program on the elements in a thread's slots. It knows nothing of global memory, so any
// kernel that fills the slots can use it.
//
// All threads take the same branch. Dispatching a step takes about 10 instructions, and far longer
// than that in latency: two loads from the constant cache, a third from the jump table, and the
// jump. A thread's 16 elements amortize the instructions, and other warps hide the latency.
//
// Profiles on an H200 showed three traps:
//  - Fetching the next step early gains nothing. It can also make nvcc index the constant cache
//    from a uniform register, which is three times slower. .ci/check_machine_code.py looks for it.
//  - If a case is empty or only moves values, nvcc copies a whole register before every jump. So
//    moves go through optimization_barrier().
//  - A branch in one step of a pair can make nvcc hold a register twice, and spill.
#pragma once

#include "kernels/fuse/interpreter/arithmetic.cuh"
#include "kernels/fuse/interpreter/registers.cuh"
#include "kernels/fuse/isa/code.h"
#include "kernels/fuse/thread/dispatch.cuh"

namespace fastops::fuse {

// Calls `execute(instruction, M{})` for each instruction from number `start` on, until that returns
// false. M is the type that the instruction computes in.
template <typename Word, typename F>
FASTOPS_DEVICE void run_from(const Code<Word>& code, int start, F execute) {
  const auto goes_on = [&](const Instruction<Word> step) FASTOPS_INLINE_LAMBDA {
    if constexpr (sizeof(Word) == 8) {
      if (step.type() == DType::kInt64) return execute(step, int64_t{});
      if (step.type() == DType::kFloat64) return execute(step, double{});
    }
    return execute(step, float{});
  };
  const char* const first = reinterpret_cast<const char*>(code.instructions);
  // Counting bytes saves a multiplication at each step. But nvcc must see this one, to know that an
  // instruction is aligned: otherwise it takes four loads from the constant cache, and not two.
  int place = start * sizeof(Instruction<Word>);
#pragma unroll 1
  while (goes_on(*reinterpret_cast<const Instruction<Word>*>(first + place))) {
    place += sizeof(Instruction<Word>);
  }
}

template <typename M>
constexpr DType kStepType = !std::is_integral_v<M> ? kMathDType<M>
                            : sizeof(M) == 8       ? DType::kInt64
                                                   : DType::kInt32;

// Its members hide those that the evaluator would have to branch on.
template <typename Word, int kCase, uint32_t kFields>
struct KnownInstruction : Instruction<Word> {
  static constexpr std::integral_constant<int, kCase> switch_case{};
  static constexpr DType kSlotDType = Instruction<Word>{kCase, kFields}.slot_dtype();
};

// For a part of a specialized kernel. Only the steps' constants are read from `code`.
template <typename Word, int kPart, typename F>
FASTOPS_DEVICE void run_from(const Code<Word>& code, PartNumber<kPart>, F execute) {
  constexpr int kFirst = kSpecialization.parts[kPart].steps.first;
  unroll<kFirst, kSpecialization.parts[kPart].steps.end>([&](auto i) FASTOPS_INLINE_LAMBDA {
    constexpr int kCase = kSpecialization.steps[i].switch_case;
    constexpr uint32_t kFields = kSpecialization.steps[i].fields;
    constexpr int kNumber = kSpecialization.parts[kPart].start + i - kFirst;
    constexpr DType kType =
        sizeof(Word) == 8 ? Instruction<Word>{0, kFields}.type() : DType::kFloat32;
    using M = std::conditional_t<kType == DType::kInt64, int64_t,
                                 std::conditional_t<kType == DType::kFloat64, double, float>>;
    const Instruction<Word>& given = code.instructions[kNumber];
    execute(KnownInstruction<Word, kCase, kFields>{{kCase, kFields, given.a, given.b}}, M{});
  });
}

// A compile-time constant where possible, so that the code for other dtypes is never made.
template <DType kOfCase, bool kCasts, typename AnyInstruction>
FASTOPS_DEVICE auto slot_dtype_in(const AnyInstruction& step) {
  if constexpr (kOfCase != DType::kOpaque || !kCasts) {
    return std::integral_constant<DType, kOfCase == DType::kOpaque ? DType::kFloat32 : kOfCase>();
  } else if constexpr (kIsSpecialized) {
    return std::integral_constant<DType, AnyInstruction::kSlotDType>();
  } else {
    return step.slot_dtype();
  }
}

// Executes the one or two steps of a case, in `Type` unless it is a case for int32.
template <typename Type, const Cases& kList, int kNumber, typename AnyEvaluator,
          typename AnyInstruction>
FASTOPS_DEVICE void execute_case(AnyEvaluator& evaluator, const AnyInstruction& step) {
  constexpr Case kCase = kList.list[kNumber];
  using M = std::conditional_t<kCase.is_int32, int32_t, Type>;
  constexpr bool kFirstHasSlot = has(kCase.first, flag::kSlot);
  const auto dtype = slot_dtype_in<kCase.slot_dtype, has(kCase.first, flag::kCastsSlot)>(step);
  constexpr bool kExists = computes_in(kCase.first, kStepType<M>) &&
                           computes_in(kCase.second.value_or(kCase.first), kStepType<M>);
  if constexpr (kExists) {
    evaluator.template execute<M, kCase.first>(step, step.first_slot(), dtype);
    if constexpr (kCase.second) {
      const int slot = kFirstHasSlot ? step.second_slot() : step.first_slot();
      evaluator.template execute<M, *kCase.second>(step, slot, dtype);
    }
  } else {
    __builtin_unreachable();
  }
}

template <typename Word, int E, bool kLoops>
class RowEvaluator;
template <int E, typename Place>
class ChannelEvaluator;
struct RowBounds;

// For a kernel that never stores an out-of-bounds element, and so need not test for one.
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

  // Goes on where one with other registers has stopped.
  template <typename OtherWord>
  FASTOPS_DEVICE Evaluator(const Evaluator<OtherWord, E>& before, const Code<Word>& code)
      : Evaluator(before.slots_, code) {
#pragma unroll
    for (int i = 0; i < E; ++i) x_.words[i] = before.x_.words[i], y_.words[i] = before.y_.words[i];
  }

  template <typename Start = int>
  FASTOPS_DEVICE void run(Start start = 0) {
    // Given a plain number, nvcc would have the scalar kernel fetch its steps by a uniform index.
    if constexpr (E == 1 && !kIsSpecialized) start += shuffle(threadIdx.x % kWarpSize, 0);
    run_from(code_, start, [&]<typename M>(const auto& step, M) FASTOPS_INLINE_LAMBDA {
      return dispatch<kCases.count_for<Word>(/*has_int32=*/E < 16)>(
          step.switch_case, [&](auto number) { execute_case<M, kCases, number>(*this, step); });
    });
  }

  template <typename M, Opcode kOpcode>
  FASTOPS_DEVICE void execute(const Instruction<Word>& step, int slot, auto dtype) {
    const M a = constant<M>(step.a), b = constant<M>(step.b);

    const auto binary = [&](auto f) { assign<M>(x_, f); };
    const auto unary = [&](auto f) { binary([&](M x, M) { return f(x); }); };
    const auto fast = [&](float factor, auto f) { unary([&](M x) { return f(x * factor); }); };
    const auto of_slot = [&](auto f) { combine_floats(slot, dtype, f); };
    const auto add_product = [&](auto sign) {
      visit_floats(slot, dtype, [&](int i, float own) {
        x_.words[i] = fmaf(sign * float(y_.words[i]), own, x_.words[i]);
      });
    };
    const auto is_within = [&](M x) { return (a <= x) & (x <= b); };
    const auto zero_outside = [&](M x, M y) { return (y <= a) | (y >= b) ? 0 : x; };

    // clang-format off
    if constexpr (kOpcode == kLoad) load<M>(x_, slot, dtype);
    else if constexpr (kOpcode == kLoadY) load<M>(y_, slot, dtype);
    else if constexpr (kOpcode == kStore) store<M>(x_, slot, dtype);
    else if constexpr (kOpcode == kStoreY) store<M>(y_, slot, std::integral_constant<DType, kStepType<M>>());
    else if constexpr (kOpcode == kMoveToY) assign<M>(y_, [](M x, M) { return optimization_barrier(x); });
    else if constexpr (kOpcode == kSwap) swap();
    else if constexpr (kOpcode == kStoreSaturated) x_.store_saturated(slots_.template own<uint8_t>(slot), dtype);
    else if constexpr (kOpcode == kRoundToBFloat16) unary([](M x) { return bit_cast<float>(to_pair<BFloat16>(0, x).bits); });
    else if constexpr (kOpcode == kRoundToHalf) unary([](M x) { return to_float(Half{static_cast<uint16_t>(to_pair<Half>(x, 0).bits)}); });
    else if constexpr (kOpcode == kFill) binary([&](M, M) { return optimization_barrier(a); });
    else if constexpr (kOpcode == kFillY) assign<M>(y_, [&](M, M) { return optimization_barrier(a); });

    else if constexpr (kOpcode == kAffine) unary([&](M x) { return multiply_add(x, a, b); });
    else if constexpr (kOpcode == kAffineY) assign<M>(y_, [&](M, M y) { return multiply_add(y, a, b); });
    else if constexpr (kOpcode == kAffineFromY) binary([&](M, M y) { return multiply_add(y, a, b); });
    else if constexpr (kOpcode == kScaleAdd) binary([&](M x, M y) { return multiply_add(x, a, y); });
    else if constexpr (kOpcode == kAddScaled) binary([&](M x, M y) { return multiply_add(y, a, x); });
    else if constexpr (kOpcode == kMultiply) binary([&](M x, M y) { return multiply_add(x, y, b); });
    else if constexpr (kOpcode == kAffineMultiply) binary([&](M x, M y) { return fma(x, a, b) * y; });
    else if constexpr (kOpcode == kMultiplyAdd) multiply_add_slot<M>(slot);
    else if constexpr (kOpcode == kSquare) unary([&](M x) { return multiply_add(x, x, b); });
    else if constexpr (kOpcode == kDivide) divide<M>([](M x, M) { return x; }, [](M, M y) { return y; });

    else if constexpr (kOpcode == kScaleAddSlot) of_slot([&](float x, float y) { return fmaf(x, a, y); });
    else if constexpr (kOpcode == kAddScaledSlot) of_slot([&](float x, float y) { return fmaf(y, a, x); });
    else if constexpr (kOpcode == kMultiplySlot) of_slot([&](float x, float y) { return fmaf(x, y, b); });
    else if constexpr (kOpcode == kAffineMultiplySlot) of_slot([&](float x, float y) { return fmaf(x, a, b) * y; });
    else if constexpr (kOpcode == kSelectWithinSlot) of_slot([&](float x, float y) { return is_within(y) ? x : 0; });
    else if constexpr (kOpcode == kZeroOutsideSlot) of_slot(zero_outside);
    else if constexpr (kOpcode == kAddProduct) add_product(1.0f);
    else if constexpr (kOpcode == kSubtractProduct) add_product(-1.0f);

    else if constexpr (kOpcode == kMaximum) binary([](M x, M y) { return Max<M>::combine(x, y); });
    else if constexpr (kOpcode == kMinimum) binary([](M x, M y) { return Min<M>::combine(x, y); });
    else if constexpr (kOpcode == kClamp) unary([&](M x) { return Min<M>::combine(Max<M>::combine(x, a), b); });
    else if constexpr (kOpcode == kClampKeepingZeros) unary([&](M x) { return at_most(at_least(x, a), b); });

    else if constexpr (kOpcode == kLess) binary([](M x, M y) { return x < y; });
    else if constexpr (kOpcode == kLessEqual) binary([](M x, M y) { return x <= y; });
    else if constexpr (kOpcode == kGreater) binary([](M x, M y) { return x > y; });
    else if constexpr (kOpcode == kGreaterEqual) binary([](M x, M y) { return x >= y; });
    else if constexpr (kOpcode == kEqual) binary([](M x, M y) { return x == y; });
    else if constexpr (kOpcode == kNotEqual) binary([](M x, M y) { return x != y; });
    else if constexpr (kOpcode == kLessConstant) unary([&](M x) { return x < a; });
    else if constexpr (kOpcode == kLessEqualConstant) unary([&](M x) { return x <= a; });
    else if constexpr (kOpcode == kGreaterConstant) unary([&](M x) { return x > a; });
    else if constexpr (kOpcode == kGreaterEqualConstant) unary([&](M x) { return x >= a; });
    else if constexpr (kOpcode == kEqualConstant) unary([&](M x) { return x == a; });
    else if constexpr (kOpcode == kNotEqualConstant) unary([&](M x) { return x != a; });
    else if constexpr (kOpcode == kWithin) unary([&](M x) { return is_within(x); });

    else if constexpr (kOpcode == kSelectWithin) binary([&](M x, M y) { return is_within(y) ? x : 0; });
    else if constexpr (kOpcode == kZeroOutside) binary(zero_outside);
    else if constexpr (kOpcode == kMaximumGradient) share<M>(slot, [](M y, M rival) { return y < rival; });
    else if constexpr (kOpcode == kMinimumGradient) share<M>(slot, [](M y, M rival) { return y > rival; });

    else if constexpr (kOpcode == kSelect) combine<uint8_t>(slot, [](bool c, Word x, Word y) { return c ? x : y; });
    else if constexpr (kOpcode == kSelectSwapped) combine<uint8_t>(slot, [](bool c, Word x, Word y) { return c ? y : x; });
    else if constexpr (kOpcode == kSelectConstant) combine<uint8_t>(slot, [&](bool c, Word x, Word) { return c ? x : step.a; });
    else if constexpr (kOpcode == kSelectConstantSwapped) combine<uint8_t>(slot, [&](bool c, Word x, Word) { return c ? step.a : x; });

    else if constexpr (kOpcode == kAnd) binary([](M x, M y) { return x & y; });
    else if constexpr (kOpcode == kOr) binary([](M x, M y) { return x | y; });
    else if constexpr (kOpcode == kXor) binary([](M x, M y) { return x ^ y; });
    else if constexpr (kOpcode == kShiftLeft) binary([](M x, M y) { return shift_left(x, y); });
    else if constexpr (kOpcode == kShiftRight) binary([](M x, M y) { return shift_right(x, y); });

    else if constexpr (kOpcode == kAbs) unary([](M x) { return fabs(x); });
    else if constexpr (kOpcode == kRound) unary([](M x) { return rint(x); });
    else if constexpr (kOpcode == kFloor) unary([](M x) { return floor(x); });
    else if constexpr (kOpcode == kCeil) unary([](M x) { return ceil(x); });
    else if constexpr (kOpcode == kTrunc) unary([](M x) { return trunc(x); });
    else if constexpr (kOpcode == kReciprocal) divide<M>([](M, M) { return M(1); }, [](M x, M) { return x; });
    else if constexpr (kOpcode == kSqrt) unary([](M x) { return sqrt(x); });
    else if constexpr (kOpcode == kRsqrt) unary([](M x) { return reciprocal_sqrt(x); });
    else if constexpr (kOpcode == kExp) unary([](M x) { return exp(x); });
    else if constexpr (kOpcode == kExpm1) unary([](M x) { return expm1(x); });
    else if constexpr (kOpcode == kLog) unary([](M x) { return log(x); });
    else if constexpr (kOpcode == kLog1p) unary([](M x) { return log1p(x); });
    else if constexpr (kOpcode == kTanh) unary([](M x) { return tanh(x); });
    else if constexpr (kOpcode == kErf) unary([](M x) { return erf(x); });

    else if constexpr (has(kOpcode, flag::kCallOfTwo)) binary([](M x, M y) { return out_of_line<kOpcode>(x, y); });
    else if constexpr (has(kOpcode, flag::kCall)) unary([](M x) { return out_of_line<kOpcode>(x); });

    else if constexpr (kOpcode == kFastExp) fast(a * (kLog2E / 2), [](float x) { return approximate_exp4(x); });
    else if constexpr (kOpcode == kFastTanh) fast(a, [](float x) { return approximate_tanh(x); });
    else if constexpr (kOpcode == kFastSigmoid) unary([&](float x) { return approximate_sigmoid(x, a); });
    else if constexpr (kOpcode == kFastSilu) unary([&](float x) { return x * approximate_sigmoid(x, a); });
    else if constexpr (kOpcode == kFastSiluSlope) unary([](float x) { return approximate_silu_slope(x); });
    else static_assert(kIsImplemented<kOpcode>);
    // clang-format on
  }

 private:
  template <typename, int, typename>
  friend class Evaluator;
  template <typename, int, bool>
  friend class RowEvaluator;
  template <int, typename>
  friend class ChannelEvaluator;

  // Before Hopper, the rows kernel spills without this barrier, in steps that read a float32 slot.
  template <typename M>
  static FASTOPS_DEVICE M constant(Word word) {
    return kCountersTakeRegisters ? optimization_barrier(from_word<M>(word)) : from_word<M>(word);
  }

  // The evaluator rounds each step's result, so a specialized kernel must too.
  template <typename M>
  static FASTOPS_DEVICE M end_step(M result) {
    return kIsSpecialized ? value_barrier(result) : result;
  }

  template <typename M, typename F>
  FASTOPS_DEVICE void assign(Values& to, F f) {
#pragma unroll
    for (int i = 0; i < E; ++i) {
      const M result = f(from_word<M>(x_.words[i]), from_word<M>(y_.words[i]));
      to.words[i] = to_word<Word>(end_step(result));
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

  // The kernels with 64-bit registers have no cases by dtype, so they test for the likeliest first.
  template <typename M>
  static FASTOPS_DEVICE bool is_usual_when_wide(DType dtype) {
    return sizeof(Word) == 8 && dtype == kStepType<M>;
  }

  template <typename M>
  FASTOPS_DEVICE void load(Values& to, int slot, auto dtype) {
    if (is_usual_when_wide<M>(dtype)) {
      return to.template load<M>(slots_.template own<Bits<sizeof(M)>>(slot), kStepType<M>);
    }
    with_width_of(dtype, [&](auto bits) {
      to.template load<M>(slots_.template own<decltype(bits)>(slot), dtype);
    });
  }

  template <typename M>
  FASTOPS_DEVICE void store(const Values& from, int slot, auto dtype) {
    if (is_usual_when_wide<M>(dtype)) {
      return from.template store<M>(slots_.template own<Bits<sizeof(M)>>(slot), {kStepType<M>});
    }
    const Encoding to{.dtype = dtype,
                      .e4m3_saturates = code_.rules.e4m3_saturates,
                      .double_rounds_twice = code_.rules.double_rounds_twice};
    with_width_of(dtype, [&](auto bits) {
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
  FASTOPS_DEVICE void visit_floats(int slot, auto dtype, F f) const {
    // Before Hopper, the rows kernel would spill to get four adjacent registers for the last
    // vector. So that is read by single elements, and `volatile` keeps ptxas from joining them
    // again.
    const bool lacks_registers =
        !kIsSpecialized && kCountersTakeRegisters && E == 16 && std::is_same_v<Bounds, RowBounds>;
    constexpr DType kDType = decltype(dtype)::value;
    using T = std::conditional_t<kDType == kBFloat16, BFloat16,
                                 std::conditional_t<kDType == kFloat16, Half, float>>;
    if (!lacks_registers || sizeof(T) == 2)
      return visit<T>(slot, [&](int i, T own) { f(i, widen(own)); });
    const Slot<float, E> floats = slots_.template own<float>(slot);
    visit<float>(slot, [&](int i, float own) {
      f(i, i < E - 4 ? own : *static_cast<const volatile float*>(floats.address(i)));
    });
  }

  // x = f(the slot's element, x, y)
  template <typename T, typename F>
  FASTOPS_DEVICE void combine(int slot, F f) {
    visit<T>(slot,
             [&](int i, T own) { x_.words[i] = end_step<Word>(f(own, x_.words[i], y_.words[i])); });
  }

  // x = f(x, the slot's element)
  template <typename F>
  FASTOPS_DEVICE void combine_floats(int slot, auto dtype, F f) {
    visit_floats(slot, dtype,
                 [&](int i, float own) { x_.words[i] = end_step<float>(f(x_.words[i], own)); });
  }

  // Whether every division may take the fast path. `add` gives the check an element's operands.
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
    // Out-of-bounds elements hold garbage, which seldom fails. Skipping them takes longer.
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
