// clamp(x * scale + bias), rounded and cast.
#pragma once

#include "kernels/core/decode.cuh"
#include "kernels/core/encode.cuh"
#include "kernels/functors/fused_clamp.cuh"
#include "kernels/functors/scale_clamp/parts.cuh"
#include "kernels/map/run.cuh"

namespace fastops::kernels {

// Elements of one and two bytes leave so few instructions that the plainest calls have kernels of
// their own: those that save no bits, and have one scale and bias per vector.
template <typename To, typename From, bool kIsPlain>
struct ScaleAndClamp {
  using Out = To;
  using Inputs = std::tuple<From>;
  // From bytes to bytes there is no gradient.
  static constexpr bool kSavesBits = !kIsPlain && sizeof(To) + sizeof(From) > 2;
  // Calls between 8 bytes and fewer are rare.
  static constexpr map::Traits kTraits{
      .takes = map::Takes::kPositionAndVectors,
      .saved_bits = kSavesBits ? map::BitsUse::kWrites : map::BitsUse::kNone,
      .broadcast_params = 2,
      .compiles = (sizeof(To) == 8) != (sizeof(From) == 8) ? map::Compiles::kOnlyStrided
                  : kIsPlain                               ? map::Compiles::kNoPeriodic
                                                           : map::Compiles::kEveryKernel};
  using M = Math<To, From>;
  using Position = typename map::BroadcastParams<M, 2>::Position;
  DType to, from;
  bool clamps, rounds, to_integer, all_pass;
  FusedClamp<M> limits;
  map::BroadcastParams<M, 2> broadcast_params;

  ScaleAndClamp(const ScaleClampCall& call, const map::Piece& piece)
      : to(call.to),
        from(call.from),
        clamps(call.options.clamps),
        rounds(call.options.rounds),
        to_integer(is_integer(call.to)),
        all_pass(call.options.passes_everywhere),
        limits(call.options.bounds),
        broadcast_params(piece, {call.scale, call.bias}) {}

  template <int N>
  FASTOPS_DEVICE Vec<To, N> operator()(auto& position, const Vec<From, N>& x) const {
    const auto step = [](int param, M v, M value) {
      return param == 0 ? multiply_rounded(v, value) : v + value;
    };
    const bool is_uniform = broadcast_params.template find<kIsPlain ? 1 : N>(position) || kIsPlain;
    Vec<M, N> y = decode<M>(from, x);
    if (is_uniform) {
      y = transform<M>(
          [&](M v) { return step(1, step(0, v, position.values[0]), position.values[1]); }, y);
    } else if constexpr (!kIsPlain) {
      broadcast_params.template for_each<N>(position, [&](int param, const Vec<M, N>& values) {
        y = transform<M>([&](M v, M value) { return step(param, v, value); }, y, values);
      });
    }
    if (kSavesBits && position.has_saved_bits) {
      position.saved_bits =
          all_pass ? ~0u : test_elements([&](M v) { return limits.passes(v); }, y);
    }
    if (clamps) y = transform<M>([&](M v) { return limits.clamp(v); }, y);
    return encode<To, Encodes::kSaturating>(
        {.dtype = to, .is_integer = to_integer, .rounds = rounds}, y);
  }
};

// Broadcast parameters depend on the piece, so each has a functor of its own.
template <typename To, typename From>
Status launch_scale_clamp(const ScaleClampCall& call, const map::Piece& piece) {
  if constexpr (sizeof(To) + sizeof(From) == 3) {
    using Plain = ScaleAndClamp<To, From, true>;
    const Plain functor(call, piece);
    if (!piece.problem.bits.data &&
        functor.broadcast_params.are_uniform(piece, map::kVecSize<Plain>)) {
      return map::launch_piece(functor, piece);
    }
  }
  return map::launch_piece(ScaleAndClamp<To, From, false>(call, piece), piece);
}

template <typename To>
Status scale_clamp_to(const ScaleClampCall& call, map::Problem& problem, const Context& context) {
  return dispatch_dtype_width(call.from, [&](auto in) {
    using From = decltype(in);
    return map::run_pieces(
        problem, map::compiled_kernels<ScaleAndClamp<To, From, false>>(), context,
        [&](const map::Piece& piece) { return launch_scale_clamp<To, From>(call, piece); });
  });
}

}  // namespace fastops::kernels
