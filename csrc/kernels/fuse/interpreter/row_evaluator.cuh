// The evaluator with rows: one machine for a thread's elements, another for their row, and the
// steps that join the two. Every thread of a team runs the row's machine, and gets the same bits.
#pragma once

#include "kernels/fuse/interpreter/evaluator.cuh"
#include "kernels/fuse/thread/row_tile.cuh"

namespace fastops::fuse {

template <typename Word, int E>
class RowEvaluator {
  using enum Opcode;

 public:
  FASTOPS_DEVICE RowEvaluator(const Slots<E>& slots, const Code<Word>& code, const Team& team,
                              TeamCells& cells, RowPresence presence)
      : own_(slots, code, presence), row_(Slots<1>(slots), code), team_(team), cells_(cells) {}

  FASTOPS_DEVICE void run(int place) {
    constexpr int kPlain = kCases.count_for<Word>(), kJoining = kRowCases.count_for<Word>();
    const auto execute = [&]<typename M>(const Instruction<Word>& step, M) FASTOPS_INLINE_LAMBDA {
      return dispatch<2 * kPlain + kJoining>(step.switch_case, [&](auto number) {
        if constexpr (number < kPlain) {
          execute_case<M, kCases, number>(own_, step);
        } else if constexpr (number < kPlain + kJoining) {
          execute_case<M, kRowCases, number - kPlain>(*this, step);
        } else {
          execute_case<M, kCases, number - kPlain - kJoining>(row_, step);
        }
      });
    };
    run_from(own_.code_, place, execute);
  }

  template <typename M, Opcode kOpcode>
  FASTOPS_DEVICE void execute(const Instruction<Word>& step, int slot, DType dtype) {
    constexpr bool kIsReal = !std::is_integral_v<M>, kIsFloat = std::is_same_v<M, float>;
    const M a = from_word<M>(step.a), b = from_word<M>(step.b);
    const M r = reads_row_slot(kOpcode) ? row_.slots_.template own<M>(slot).read(0)[0]
                                        : from_word<M>(row_.x_.words[0]);
    const M scaled = multiply_add(r, a, M(-0.0));
    const auto assign = [&](auto f) { own_.template assign<M>(own_.x_, f); };
    const auto sum = [&](auto f) { set_row(multiply_add(fold_row<Fold::kSum, M>(f), a, b)); };

    // clang-format off
    if constexpr (kOpcode < kRowSum) own_.template execute<M, kOpcode>(step, slot, dtype);

    if constexpr (kOpcode == kRowSum) sum([](M s, M x, M) { return fold<Fold::kSum>(s, x); });
    if constexpr (kOpcode == kRowSumOfSquares) sum([](M s, M x, M) { return multiply_add(x, x, s); });
    if constexpr (kOpcode == kRowDot) sum([](M s, M x, M y) { return multiply_add(x, y, s); });
    if constexpr (kOpcode == kRowDotSlot && kIsFloat) set_row(fmaf(dot_with_slot(slot, dtype), a, b));
    if constexpr (kOpcode == kRowMaximum) set_row(fold_row<Fold::kMaximum, M>([](M s, M x, M) { return larger(s, x); }));
    if constexpr (kOpcode == kRowMinimum) set_row(fold_row<Fold::kMinimum, M>([](M s, M x, M) { return smaller(s, x); }));
    if constexpr (kOpcode == kRowMagnitude && kIsReal) set_row(fold_row<Fold::kMaximum, M>([](M s, M x, M) { return larger<M>(s, fabs(x)); }));

    if constexpr (kOpcode == kFillFromRow) assign([&](M, M) { return copy_of(r); });
    if constexpr (kOpcode == kFillYFromRow) own_.template assign<M>(own_.y_, [&](M, M) { return copy_of(r); });
    if constexpr (kOpcode == kTimesRow || kOpcode == kTimesRowSlot) assign([&](M x, M) { return multiply_add(x, scaled, b); });
    if constexpr (kOpcode == kPlusRow || kOpcode == kPlusRowSlot) assign([&](M x, M) { return multiply_add(r, a, x); });
    if constexpr (kOpcode == kOverRow && kIsReal) divide_by(r);
    if constexpr (kOpcode == kAddTimesRow) assign([&](M x, M y) { return multiply_add(y, scaled, x); });
    if constexpr (kOpcode == kAddTimesRowSlot && kIsFloat) own_.combine_floats(slot, dtype, [&](float x, float y) { return fmaf(y, scaled, x); });

    if constexpr (kOpcode == kGatherSum) gather<Fold::kSum, M>(slot);
    if constexpr (kOpcode == kGatherMaximum) gather<Fold::kMaximum, M>(slot);
    if constexpr (kOpcode == kGatherMinimum) gather<Fold::kMinimum, M>(slot);
    // clang-format on
  }

 private:
  static constexpr int kQuad = RowGeometry::kQuad;

  template <typename M>
  FASTOPS_DEVICE void set_row(M value) {
    row_.x_.words[0] = to_word<Word>(value);
  }

  // `terms(add)` calls add(i, f) for each element in turn, where f folds that into its argument.
  template <Fold kFold, typename M, typename F>
  FASTOPS_DEVICE M fold_terms(F terms) {
    constexpr M kStart = neutral<M>(kFold);
    M quads[E / kQuad];
#pragma unroll
    for (M& quad : quads) quad = kStart;
    if (own_.presence_.geometry.is_ragged) {
      const auto exists = own_.presence_.test();
      terms([&](int i, auto f) {
        quads[i / kQuad] = exists(i) ? f(quads[i / kQuad]) : quads[i / kQuad];
      });
    } else {
      terms([&](int i, auto f) { quads[i / kQuad] = f(quads[i / kQuad]); });
#pragma unroll
      for (int q = 0; q < E / kQuad; ++q) quads[q] = own_.presence_.has_quad(q) ? quads[q] : kStart;
    }
#pragma unroll
    for (int count = E / kQuad / 2; count > 0; count /= 2) {
#pragma unroll
      for (int q = 0; q < count; ++q) quads[q] = fold<kFold>(quads[q], quads[q + count]);
    }
    return team_.template fold_all<kFold>(quads[0], cells_.take_turn(row_.slots_));
  }

  // `f` takes what has been folded so far, and an element's x and y.
  template <Fold kFold, typename M, typename F>
  FASTOPS_DEVICE M fold_row(F f) {
    return fold_terms<kFold, M>([&](auto add) {
#pragma unroll
      for (int i = 0; i < E; ++i) {
        const M x = from_word<M>(own_.x_.words[i]), y = from_word<M>(own_.y_.words[i]);
        add(i, [&](M so_far) { return f(so_far, x, y); });
      }
    });
  }

  FASTOPS_DEVICE float dot_with_slot(int slot, DType dtype) {
    return fold_terms<Fold::kSum, float>([&](auto add) {
      own_.visit_floats(slot, dtype, [&](int i, float other) {
        add(i, [&](float so_far) { return fmaf(own_.x_.words[i], other, so_far); });
      });
    });
  }

  template <typename M>
  FASTOPS_DEVICE void divide_by(M divisor) {
    if constexpr (sizeof(Word) == 8) {
      own_.template assign<M>(own_.x_, [&](M x, M) { return x / divisor; });
    } else {
      const auto add = [&](DivisionCheck& check, int i) {
        if (i == 0) check.add_divisor(divisor);
        check.add_dividend(own_.x_.words[i]);
      };
      const auto assign = [&](auto f) {
        own_.template assign<M>(own_.x_, [&](M x, M) { return f(x); });
      };
      if (!own_.is_moderate(add)) return assign([&](M x) { return any_quotient(x, divisor); });
      const float inverse = moderate_inverse(divisor);
      if (divisor > 0)
        return assign([&](M x) { return quotient_by_positive(x, divisor, inverse); });
      assign([&](M x) { return quotient_by_positive(-x, -divisor, -inverse); });
    }
  }

  template <Fold kFold, typename M>
  FASTOPS_DEVICE void gather(int place) {
    constexpr int N = Slot<M, E>::kRowLanes;
    const Slot<M, E> slot = own_.slots_.template own<M>(place);
    // A branch around the test would make nvcc hold x twice, in a pair of steps, and spill.
    const auto exists = own_.presence_.test();
#pragma unroll
    for (int first = 0; first < E; first += N) {
      const Vec<M, N> old = slot.read(first);
      slot.write(first, Vec<M, N>::generate([&](int i) {
                   const M x = from_word<M>(own_.x_.words[first + i]);
                   return exists(first + i) ? fold<kFold>(old[i], x) : old[i];
                 }));
    }
  }

  Evaluator<Word, E, RowPresence> own_;
  Evaluator<Word, 1> row_;
  const Team& team_;
  TeamCells& cells_;
};

}  // namespace fastops::fuse
