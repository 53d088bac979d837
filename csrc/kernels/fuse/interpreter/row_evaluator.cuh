// The evaluator with rows: one Evaluator for a thread's elements, another for the scalars of their
// row, and the steps that link the two. Every thread of a row group computes those scalars, and
// gets the same bits.
#pragma once

#include <cfloat>

#include "kernels/fuse/interpreter/evaluator.cuh"
#include "kernels/fuse/thread/row_tile.cuh"

namespace fastops::fuse {

// With kLoops it has the reductions of a long row, and otherwise those of rows on chip.
template <typename Word, int E, bool kLoops>
class RowEvaluator {
  using enum Opcode;

 public:
  FASTOPS_DEVICE RowEvaluator(const Slots<E>& slots, const Code<Word>& code,
                              const RowGroup& row_group, WarpPartials& partials, RowBounds bounds)
      : own_(slots, code, bounds),
        row_(Slots<1>(slots), code),
        row_group_(row_group),
        partials_(partials) {}

  template <typename Start>
  FASTOPS_DEVICE void run(Start start) {
    constexpr int kPlain = kCases.count_for<Word>(), kJoining = kRowCases.count_for<Word>();
    const auto execute = [&]<typename M>(const auto& step, M) FASTOPS_INLINE_LAMBDA {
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
    run_from(own_.code_, start, execute);
  }

  template <typename M, Opcode kOpcode>
  FASTOPS_DEVICE void execute(const Instruction<Word>& step, int slot, auto dtype) {
    constexpr bool kReadsRowSlot = has(kOpcode, flag::kRowSlot),
                   kIsPlain = !has(kOpcode, flag::kRowsKernel);
    const M a = from_word<M>(step.a), b = from_word<M>(step.b);
    const M r = kReadsRowSlot ? row_value<M>(slot) : from_word<M>(row_.x_.words[0]);
    const M scaled = multiply_add(r, a, M(-0.0));
    const auto assign = [&](auto f) { own_.template assign<M>(own_.x_, f); };
    const auto sum = [&](auto f) { set_row(multiply_add(reduce_row<Sum<M>>(f), a, b)); };

    constexpr bool kIsOfOtherKernel =
        has(kOpcode, flag::kOfLongRow)
            ? !kLoops
            : kLoops && (has(kOpcode, flag::kReducesRow) || has(kOpcode, flag::kAccumulates));

    // clang-format off
    if constexpr (kIsPlain) own_.template execute<M, kOpcode>(step, slot, dtype);
    else if constexpr (kIsOfOtherKernel) __builtin_unreachable();

    else if constexpr (kOpcode == kRowSum) sum([](M s, M x, M) { return Sum<M>::combine(s, x); });
    else if constexpr (kOpcode == kRowSumOfSquares) sum([](M s, M x, M) { return multiply_add(x, x, s); });
    else if constexpr (kOpcode == kRowDot) sum([](M s, M x, M y) { return multiply_add(x, y, s); });
    else if constexpr (kOpcode == kRowDotSlot) set_row(fmaf(dot_with_slot(slot, dtype), a, b));
    else if constexpr (kOpcode == kRowMaximum) set_row(reduce_row<Max<M>>([](M s, M x, M) { return Max<M>::combine(s, x); }));
    else if constexpr (kOpcode == kRowMinimum) set_row(reduce_row<Min<M>>([](M s, M x, M) { return Min<M>::combine(s, x); }));
    else if constexpr (kOpcode == kRowMagnitude) set_row(reduce_row<Max<M>>([](M s, M x, M) { return Max<M>::combine(s, fabs(x)); }));
    else if constexpr (kOpcode == kRowPick) set_row(all_reduce<Max<M>>(pick(column_in_r(), Max<M>::identity())));

    else if constexpr (kOpcode == kPartialSum) reduce_tile<Sum<M>>(slot);
    else if constexpr (kOpcode == kPartialMaximum) reduce_tile<Max<M>>(slot);
    else if constexpr (kOpcode == kPartialMinimum) reduce_tile<Min<M>>(slot);
    else if constexpr (kOpcode == kPartialSoftmax) reduce_tile_for_softmax(slot);
    else if constexpr (kOpcode == kPartialPick) row_value<M>(slot) = pick(to_int32(row_value<M>(slot + 4)), r);
    else if constexpr (kOpcode == kCombineSum) set_row(multiply_add(all_reduce<Sum<M>>(r), a, b));
    else if constexpr (kOpcode == kCombineMaximum) set_row(all_reduce<Max<M>>(r));
    else if constexpr (kOpcode == kCombineMinimum) set_row(all_reduce<Min<M>>(r));

    else if constexpr (kOpcode == kFillFromRow) assign([&](M, M) { return optimization_barrier(r); });
    else if constexpr (kOpcode == kFillYFromRow) own_.template assign<M>(own_.y_, [&](M, M) { return optimization_barrier(r); });
    else if constexpr (kOpcode == kTimesRow || kOpcode == kTimesRowSlot) assign([&](M x, M) { return multiply_add(x, scaled, b); });
    else if constexpr (kOpcode == kPlusRow || kOpcode == kPlusRowSlot) assign([&](M x, M) { return multiply_add(r, a, x); });
    else if constexpr (kOpcode == kOverRow) divide_by(r);
    else if constexpr (kOpcode == kAddTimesRow) assign([&](M x, M y) { return multiply_add(y, scaled, x); });
    else if constexpr (kOpcode == kAddTimesRowSlot) own_.combine_floats(slot, dtype, [&](float x, float y) { return fmaf(y, scaled, x); });
    else if constexpr (kOpcode == kAddAtColumn) at_column(column_in_r(), [&](Word& x, bool is_it) { x = is_it ? float(x) + scaled : x; });

    else if constexpr (kOpcode == kAccumulateSum) accumulate_into<Sum<M>>(slot);
    else if constexpr (kOpcode == kAccumulateMaximum) accumulate_into<Max<M>>(slot);
    else if constexpr (kOpcode == kAccumulateMinimum) accumulate_into<Min<M>>(slot);
    else static_assert(kIsImplemented<kOpcode>);
    // clang-format on
  }

 private:
  static constexpr int kQuad = RowSpacing::kQuad;

  template <typename M>
  FASTOPS_DEVICE void set_row(M value) {
    row_.x_.words[0] = to_word<Word>(value);
  }

  template <typename T>
  FASTOPS_DEVICE T& row_value(int slot) const {
    return *row_.slots_.template own<T>(slot).address(0);
  }

  template <typename Monoid, typename M>
  FASTOPS_DEVICE M all_reduce(M value) {
    return row_group_.template all_reduce<Monoid>(value, partials_, row_.slots_);
  }

  // It is a whole float, or in 64-bit registers an int64. One that is out of range is no thread's.
  FASTOPS_DEVICE int column_in_r() const {
    if constexpr (sizeof(Word) == 4) {
      return to_int32(row_.x_.words[0]);
    } else {
      return at_most<uint64_t>(from_word<int64_t>(row_.x_.words[0]), INT32_MAX);
    }
  }

  // If the thread has that column, calls f(x, whether this element is the one) for each element.
  template <typename F>
  FASTOPS_DEVICE void at_column(int column, F f) {
    const unsigned element = own_.bounds_.element_at(column);
    if (element >= E) return;
#pragma unroll
    for (int i = 0; i < E; ++i) f(own_.x_.words[i], i == element);
  }

  FASTOPS_DEVICE float pick(int column, float otherwise) {
    at_column(column, [&](Word x, bool is_it) { otherwise = is_it ? x : otherwise; });
    return otherwise;
  }

  // Sets x where it is out of bounds, and so garbage. Most tiles of a long row have no such
  // element.
  FASTOPS_DEVICE void pad(float padding) {
    if (own_.bounds_.has_whole_tile()) return;
    const auto in_bounds = own_.bounds_.test();
#pragma unroll
    for (int i = 0; i < E; ++i) own_.x_.words[i] = in_bounds(i) ? own_.x_.words[i] : padding;
  }

  template <typename Monoid>
  FASTOPS_DEVICE float reduce_own() {
    pad(Monoid::identity());
    return tree_reduce<Monoid, E>([&](int i) { return own_.x_.words[i]; });
  }

  template <typename Monoid>
  FASTOPS_DEVICE void reduce_tile(int slot) {
    accumulate<Monoid>(row_value<float>(slot), reduce_own<Monoid>());
  }

  // The online softmax: when the maximum grows, the sum so far is scaled down to match. An
  // approximate exponential errs most in the terms that count least, so the sum is as accurate.
  FASTOPS_DEVICE void reduce_tile_for_softmax(int slot) {
    struct alignas(8) State {
      float peak, sum;
    };
    const State old = row_value<State>(slot);
    const float peak = maximum(old.peak, reduce_own<Max<float>>());
    const float finite_peak = fmaxf(peak, -FLT_MAX);  // Terms of -inf must give 0, and not NaN.
    const auto power = [&](float x) { return approximate_exp2((x - finite_peak) * kLog2E); };
    const float sum = tree_reduce<Sum<float>, E>([&](int i) { return power(own_.x_.words[i]); });
    row_value<State>(slot) = {peak, fmaf(old.sum, power(old.peak), sum)};
  }

  // `terms(add)` calls add(i, f) for each element i, where f(accumulator) takes that element in.
  template <typename Monoid, typename F, typename M = typename Monoid::Value>
  FASTOPS_DEVICE M reduce_terms(F terms) {
    const M identity = Monoid::identity();
    M quads[E / kQuad];
#pragma unroll
    for (M& quad : quads) quad = identity;
    if (own_.bounds_.geometry.spacing().is_ragged) {
      const auto in_bounds = own_.bounds_.test();
      terms([&](int i, auto f) {
        quads[i / kQuad] = in_bounds(i) ? f(quads[i / kQuad]) : quads[i / kQuad];
      });
    } else {
      terms([&](int i, auto f) { quads[i / kQuad] = f(quads[i / kQuad]); });
#pragma unroll
      for (int q = 0; q < E / kQuad; ++q) quads[q] = own_.bounds_.has_quad(q) ? quads[q] : identity;
    }
#pragma unroll
    for (int count = E / kQuad / 2; count > 0; count /= 2) {
#pragma unroll
      for (int q = 0; q < count; ++q) quads[q] = Monoid::combine(quads[q], quads[q + count]);
    }
    return all_reduce<Monoid>(quads[0]);
  }

  // `f` takes the accumulator, and an element's x and y.
  template <typename Monoid, typename F, typename M = typename Monoid::Value>
  FASTOPS_DEVICE M reduce_row(F f) {
    return reduce_terms<Monoid>([&](auto add) {
#pragma unroll
      for (int i = 0; i < E; ++i) {
        const M x = from_word<M>(own_.x_.words[i]), y = from_word<M>(own_.y_.words[i]);
        add(i, [&](M so_far) { return f(so_far, x, y); });
      }
    });
  }

  FASTOPS_DEVICE float dot_with_slot(int slot, auto dtype) {
    return reduce_terms<Sum<float>>([&](auto add) {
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

  template <typename Monoid, typename M = typename Monoid::Value>
  FASTOPS_DEVICE void accumulate_into(int place) {
    constexpr int N = Slot<M, E>::kRowVecSize;
    const Slot<M, E> slot = own_.slots_.template own<M>(place);
    // A select and not a branch, which in a pair of steps would make nvcc hold x twice, and spill.
    const auto in_bounds = own_.bounds_.test();
#pragma unroll
    for (int first = 0; first < E; first += N) {
      const Vec<M, N> old = slot.read(first);
      slot.write(first, Vec<M, N>::generate([&](int i) {
                   const M x = from_word<M>(own_.x_.words[first + i]);
                   return in_bounds(first + i) ? Monoid::combine(old[i], x) : old[i];
                 }));
    }
  }

  Evaluator<Word, E, RowBounds> own_;
  Evaluator<Word, 1> row_;
  const RowGroup& row_group_;
  WarpPartials& partials_;
};

}  // namespace fastops::fuse
