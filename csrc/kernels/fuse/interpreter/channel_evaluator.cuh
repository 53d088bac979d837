// The evaluator with channels. A thread's elements i and i + 8 have the same channel.
//
// For each of a channel's values, the block has a table in shared memory. It has the layout of a
// slot, with a lane in the place of a thread. Each thread has sums of its own, among its slots.
#pragma once

#include "kernels/core/philox.cuh"
#include "kernels/fuse/interpreter/evaluator.cuh"
#include "kernels/fuse/thread/channel_bounds.cuh"

namespace fastops::fuse {

using ChannelSlot = Slot<float, kChannelsPerThread>;

FASTOPS_DEVICE void clear_channel_sums(const ChannelMemory& memory,
                                       const Slots<kChannelElements>& slots) {
#pragma unroll 1
  for (int row = 0; row < memory.sum_count * kSumBytes; row += kWarpSize * kVectorBytes) {
    slots.own<float>(memory.sums_offset + row).write(0, Vec<float, 4>());
  }
}

// Where a warp's tile is in the lists kernel. That chooses its random numbers.
struct PlaceInLists {
  uint32_t call;
  int64_t first_element;
};
struct NotInLists {};

template <int E, typename Place = NotInLists>
class ChannelEvaluator {
  using enum Opcode;
  static constexpr int kChannels = kChannelsPerThread;
  static constexpr int kQuad = ChannelSlot::kRowVecSize;
  using Quad = Vec<float, kQuad>;

 public:
  // `table` is the thread's part of the first. `terms` is how many each of its sums has so far.
  FASTOPS_DEVICE ChannelEvaluator(const Slots<E>& slots, const Code<float>& code,
                                  ChannelBounds bounds, char* table, int terms, Place place = {})
      : own_(slots, code, bounds), table_(table), terms_(terms), place_(place) {}

  template <typename Start = int>
  FASTOPS_DEVICE void run(Start start = 0) {
    constexpr int kPlain = kCases.count_for<float>();
    run_from(own_.code_, start, [&](const auto& step, float) FASTOPS_INLINE_LAMBDA {
      return dispatch<kPlain + kChannelCases.count>(step.switch_case, [&](auto number) {
        if constexpr (number < kPlain) {
          execute_case<float, kCases, number>(own_, step);
        } else {
          execute_case<float, kChannelCases, number - kPlain>(*this, step);
        }
      });
    });
  }

  template <typename M, Opcode kOpcode>
  FASTOPS_DEVICE void execute(const Instruction<float>& step, int slot, auto dtype) {
    float (&x)[E] = own_.x_.words, (&y)[E] = own_.y_.words;

    // clang-format off
    if constexpr (kernel_of(kOpcode) == 0) own_.template execute<M, kOpcode>(step, slot, dtype);

    else if constexpr (kOpcode == kFillFromChannel) visit(slot, [&](int i, float c) { x[i] = optimization_barrier(c); });
    else if constexpr (kOpcode == kFillYFromChannel) visit(slot, [&](int i, float c) { y[i] = optimization_barrier(c); });
    else if constexpr (kOpcode == kPlusChannel) visit(slot, [&](int i, float c) { x[i] = fmaf(x[i], step.a, c); });
    else if constexpr (kOpcode == kTimesChannel) visit(slot, [&](int i, float c) { x[i] = multiply_rounded(x[i], c); });
    else if constexpr (kOpcode == kAffineByChannel) visit(slot, [&](int i, float c, float d) { x[i] = fmaf(x[i], c, d); });
    else if constexpr (kOpcode == kAddTimesChannel) visit(slot, [&](int i, float c) { x[i] = fmaf(y[i], c, x[i]); });
    else if constexpr (kOpcode == kRoundStochastically) round_stochastically(slot, step.a, place_);

    else if constexpr (kOpcode == kChannelSum) add_up(slot, [&](int i, float sum) { return sum + x[i]; });
    else if constexpr (kOpcode == kChannelDot) add_up(slot, [&](int i, float sum) { return fmaf(x[i], y[i], sum); });
    else if constexpr (kOpcode == kChannelMoments) update_moments(slot);
    else static_assert(kIsImplemented<kOpcode>);
    // clang-format on
  }

 private:
  // Calls f(i, the value of element i's channel), and gives it the next value too if it takes that.
  template <typename F>
  FASTOPS_DEVICE void visit(int slot, F f) const {
#pragma unroll
    for (int first = 0; first < kChannels; first += kQuad) {
      const Quad c = ChannelSlot(table_ + slot).read(first);
      if constexpr (std::is_invocable_v<F, int, float>) {
        for_quad(first, [&](int i) { f(i, c[i % kQuad]); });
      } else {
        const Quad d = ChannelSlot(table_ + slot + kChannelTableBytes).read(first);
        for_quad(first, [&](int i) { f(i, c[i % kQuad], d[i % kQuad]); });
      }
    }
  }

  // Calls f(i) for the elements of four channels, in order.
  template <typename F>
  static FASTOPS_DEVICE void for_quad(int first, F f) {
#pragma unroll
    for (int i = 0; i < 2 * kQuad; ++i) f(first + i % kQuad + i / kQuad * kChannels);
  }

  // Calls f(first of four channels, whether element i is in bounds). Only a last tile needs the
  // test.
  template <typename F>
  FASTOPS_DEVICE void for_quads_in_bounds(F f) const {
    const auto with_test = [&](auto in_bounds) {
#pragma unroll
      for (int first = 0; first < kChannels; first += kQuad) f(first, in_bounds);
    };
    if (own_.bounds_.has_whole_tile()) {
      with_test(NoBounds().test());
    } else if (own_.bounds_.has_any()) {
      with_test(own_.bounds_.test());
    }
  }

  FASTOPS_DEVICE ChannelSlot sums_at(int place) const {
    return Slots<kChannels>(own_.slots_).template own<float>(place);
  }

  template <typename F>
  FASTOPS_DEVICE void add_up(int place, F add) const {
    for_quads_in_bounds([&](int first, auto in_bounds) {
      const Quad old = sums_at(place).read(first);
      sums_at(place).write(first, Quad::generate([&](int c) {
                             float sum = old[c];
#pragma unroll
                             for (int i = first + c; i < E; i += kChannels)
                               sum = in_bounds(i) ? add(i, sum) : sum;
                             return sum;
                           }));
    });
  }

  // Far from zero, a sum of squares in float32 would lose the variance. So the thread keeps a mean
  // and the squared deviations from it, by Welford's method, and float64 takes over from there.
  FASTOPS_DEVICE void update_moments(int place) const {
    const ChannelSlot means = sums_at(place), squares = sums_at(place + slot_offset(4, kChannels));
    const float shares[] = {approximate_reciprocal(terms_ + 1), approximate_reciprocal(terms_ + 2)};
    for_quads_in_bounds([&](int first, auto in_bounds) {
      float mean[kQuad], square[kQuad];
      const Quad old_means = means.read(first), old_squares = squares.read(first);
#pragma unroll
      for (int c = 0; c < kQuad; ++c) mean[c] = old_means[c], square[c] = old_squares[c];
      for_quad(first, [&](int i) {
        const int c = i % kQuad;
        const float deviation = in_bounds(i) ? own_.x_.words[i] - mean[c] : 0;
        const float share = shares[i / kChannels];
        mean[c] = fmaf(deviation, share, mean[c]);
        square[c] = fmaf(deviation, deviation * (1 - share), square[c]);
      });
      means.write(first, Quad::generate([&](int c) { return mean[c]; }));
      squares.write(first, Quad::generate([&](int c) { return square[c]; }));
    });
  }

  FASTOPS_DEVICE void round_stochastically(int, float, NotInLists) { __builtin_unreachable(); }

  // Random bits in the half that is cut off carry into the other as often as they should.
  FASTOPS_DEVICE void round_stochastically(int slot, float seed, PlaceInLists place) {
    constexpr int kPerDraw = 2 * Philox::kWords;
    const uint64_t own_seed = bit_cast<uint32_t>(*ChannelSlot(table_ + slot).address(0));
    const Philox philox({own_seed << 32 | bit_cast<uint32_t>(seed), 0});
    const int64_t number = place.first_element + fresh_thread_index() % kWarpSize * E;
#pragma unroll
    for (int first = 0; first < E; first += kPerDraw) {
      const Philox::Draw draw = philox.draw(place.call, number + first);
#pragma unroll
      for (int i = 0; i < kPerDraw; ++i) {
        float& x = own_.x_.words[first + i];
        const uint32_t noise = draw.words[i / 2] >> i % 2 * 16 & 0xffff;
        x = x != x ? x : bit_cast<float>((bit_cast<uint32_t>(x) + noise) & 0xffff0000);
      }
    }
  }

  Evaluator<float, E, ChannelBounds> own_;
  char* const table_;
  const int terms_;
  const Place place_;
};

}  // namespace fastops::fuse
