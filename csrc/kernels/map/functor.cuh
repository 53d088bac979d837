// What an op hands to the elementwise engine. A functor names its types and traits, and maps
// elements:
//
//   using Out = T;  using Inputs = std::tuple<A, B>;
//   static constexpr map::Traits kTraits{};
//   Out operator()(A, B) const;  // Or a float, which is then rounded to a 16-bit Out.
#pragma once

#include <tuple>

#include "kernels/core/vec.cuh"
#include "kernels/map/plan.h"

namespace fastops::map {

// Where a vector lies in the output.
struct Position {
  int offset;          // Of element 0.
  uint32_t in_bounds;  // A bit for each element that is inside the output.
  bool has_saved_bits;
  uint32_t saved_bits;  // Likewise a bit per element; the others mean nothing.
};

enum class Takes {
  kElements,
  kVectors,  // To work on packed elements, or to make a run-time choice only once.
  // The first argument is a `Position&`. With broadcast parameters it is one of their own kinds, in
  // which they remember things: a thread keeps it from one vector to the next.
  kPositionAndVectors,
};

enum class BitsUse {
  kNone,
  kWrites,  // The functor sets the position's saved bits, if it has any.
  kReads,   // It finds them set.
};

// Leaving out the kernels for calls that are rare saves compile time. The rest take any layout.
// Boxes count as tiles.
enum class Compiles { kEveryKernel, kNoPeriodic, kNoTiles, kOnlyStrided };

struct Traits {
  Takes takes = Takes::kElements;
  BitsUse saved_bits = BitsUse::kNone;
  int broadcast_params = 0;        // In its member `broadcast_params`. See broadcast_params.cuh.
  bool has_second_output = false;  // It returns TwoOutputs.
  Compiles compiles = Compiles::kEveryKernel;
  bool has_far_tiles = false;  // Compiles the tile for Far<Functor> too.
};

// The same functor, in a kernel with 64-bit offsets.
template <typename Functor>
struct Far : Functor {};

template <typename Functor>
constexpr bool kIsFar = false;
template <typename Functor>
constexpr bool kIsFar<Far<Functor>> = true;

template <typename Functor>
using OffsetOf = std::conditional_t<kIsFar<Functor>, int64_t, int>;

template <typename T, int N>
struct TwoOutputs {
  Vec<T, N> first, second;
};

template <typename Functor>
constexpr bool kHasBroadcastParams = Functor::kTraits.broadcast_params > 0;

template <typename Functor>
constexpr bool kWritesBits = Functor::kTraits.saved_bits == BitsUse::kWrites;

template <typename Functor>
constexpr bool kReadsBits = Functor::kTraits.saved_bits == BitsUse::kReads;

template <typename Functor>
constexpr bool kUsesBits = kWritesBits<Functor> || kReadsBits<Functor>;

struct WithoutParams {
  using Position = map::Position;
};

template <typename Functor>
using PositionOf =
    typename std::conditional_t<kHasBroadcastParams<Functor>, Functor, WithoutParams>::Position;

template <typename Functor>
constexpr int kInputs = std::tuple_size_v<typename Functor::Inputs>;

template <typename Functor, int I>
using Input = std::tuple_element_t<I, typename Functor::Inputs>;

template <typename First, typename... Rest>
constexpr bool are_alike(std::tuple<First, Rest...>*) {
  return (std::is_same_v<First, Rest> && ...);
}

template <typename Functor>
constexpr bool kInputsAreAlike = are_alike(static_cast<typename Functor::Inputs*>(nullptr));

template <typename Out, typename... Inputs>
constexpr int vec_size_for(std::tuple<Inputs...>*) {
  return std::min({kVecSizeOf<Out>, kVecSizeOf<Inputs>...});
}

template <typename Functor>
constexpr int kVecSize =
    vec_size_for<typename Functor::Out>(static_cast<typename Functor::Inputs*>(nullptr));

// Offsets are computed for the output, then the inputs, then any saved bits.
template <typename Functor>
constexpr int kOperands = 1 + kInputs<Functor> + kUsesBits<Functor>;

// The kernels for a functor. One that asks for what the engine cannot do does not compile.
template <typename Functor>
constexpr CompiledKernels compiled_kernels() {
  constexpr Traits kTraits = Functor::kTraits;
  static_assert(!kUsesBits<Functor> || kVecSize<Functor> <= 8,
                "a vector's saved bits must fit in a byte");
  static_assert(kTraits.takes == Takes::kPositionAndVectors ||
                    !(kUsesBits<Functor> || kHasBroadcastParams<Functor>),
                "saved bits and broadcast parameters need the position");
  static_assert(kTraits.takes != Takes::kElements || !kTraits.has_second_output,
                "two outputs need vectors");
  static_assert(!kHasBroadcastParams<Functor> || !kTraits.has_second_output,
                "a second output and a broadcast parameter would share a slot");
  static_assert(
      kOperands<Functor> + kTraits.broadcast_params + kTraits.has_second_output <= kMaxOperands,
      "the operands and the side operands would share a slot");
  static_assert(kInputsAreAlike<Functor> || kTraits.compiles >= Compiles::kNoTiles,
                "a tile may stage any input, so they must have one type");
  static_assert(!kTraits.has_far_tiles ||
                    (kInputs<Functor> == 1 && kTraits.takes != Takes::kPositionAndVectors),
                "further inputs and the position have 32-bit offsets");

  const bool vectors = kTraits.compiles != Compiles::kOnlyStrided;
  const bool tiles = kTraits.compiles < Compiles::kNoTiles;
  const bool maps_values_alone =
      !kReadsBits<Functor> && !kHasBroadcastParams<Functor> && !kTraits.has_second_output;
  return {.flat_and_rows = vectors,
          .repeat = vectors && kInputs<Functor> == 1 && kVecSize<Functor> > kMaxScalarVecSize &&
                    maps_values_alone,
          .tile_and_box = tiles,
          .packed_tile = tiles && kInputs<Functor> == 1,
          .far_tile = tiles && kTraits.has_far_tiles,
          .periodic = kTraits.compiles == Compiles::kEveryKernel && kHasBroadcastParams<Functor> &&
                      kInputs<Functor> == 1 && kVecSize<Functor> > kMaxScalarVecSize,
          .quads = vectors && kInputs<Functor> == 1 && kVecSize<Functor> > kQuad &&
                   !kHasBroadcastParams<Functor>};
}

// Calls `f` with the index of each input, as a compile-time constant.
template <typename Functor, int I = 0, typename F>
FASTOPS_DEVICE void for_each_input(F&& f) {
  if constexpr (I < kInputs<Functor>) {
    f(std::integral_constant<int, I>{});
    for_each_input<Functor, I + 1>(f);
  }
}

template <typename Functor, int N, typename... T>
FASTOPS_DEVICE auto apply(const Functor& functor, auto& position, const Vec<T, N>&... in) {
  if constexpr (Functor::kTraits.takes == Takes::kPositionAndVectors) {
    return functor(position, in...);
  } else if constexpr (Functor::kTraits.takes == Takes::kVectors) {
    return functor(in...);
  } else {
    return transform<typename Functor::Out>(functor, in...);
  }
}

}  // namespace fastops::map
