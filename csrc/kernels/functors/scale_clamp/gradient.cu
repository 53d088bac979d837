// scale_clamp's gradient with respect to x.
#include "kernels/api.h"
#include "kernels/core/decode.cuh"
#include "kernels/core/encode.cuh"
#include "kernels/map/broadcast_params.cuh"
#include "kernels/map/run.cuh"

namespace fastops::kernels {

template <typename To, typename From>
struct PassAndScale {
  using Out = To;
  using Inputs = std::tuple<From>;
  using M = Math<To, From>;
  using Position = typename map::BroadcastParams<M, 1>::Position;
  static constexpr map::Traits kTraits{.takes = map::Takes::kPositionAndVectors,
                                       .saved_bits = map::BitsUse::kReads,
                                       .broadcast_params = 1};
  Encoding to;
  DType from;
  map::BroadcastParams<M, 1> broadcast_params;

  template <int N>
  FASTOPS_DEVICE Vec<To, N> operator()(auto& position, const Vec<From, N>& grad) const {
    auto scales = Vec<M, N>::repeat(0);
    if (broadcast_params.template find<N>(position)) {
      scales = Vec<M, N>::repeat(position.values[0]);
    } else {
      broadcast_params.template for_each<N>(position,
                                            [&](int, const Vec<M, N>& values) { scales = values; });
    }
    Vec<M, N> passed = decode<M>(from, grad);
    passed.keep(position.saved_bits);
    return encode<To, Encodes::kFloats>(
        to, transform<M>([](M g, M s) { return g * s; }, passed, scales));
  }
};

Status scale_clamp_gradient(const Context& context, const TensorView& out, const TensorView& bits,
                            const TensorView& grad, const TensorView& scale, double if_absent) {
  map::Problem problem(out, {&grad}, {&scale});
  problem.read_bits(bits);
  const map::BroadcastParam param{scale.dtype, if_absent};
  return dispatch_dtype_width(out.dtype, [&]<typename To>(To) {
    return dispatch_dtype_width(grad.dtype, [&]<typename From>(From) -> Status {
      if constexpr (sizeof(To) > 1 && sizeof(From) > 1 &&
                    (sizeof(To) == 8) == (sizeof(From) == 8)) {
        using Functor = PassAndScale<To, From>;
        // Broadcast parameters depend on the piece, so each has a functor of its own.
        const auto launch = [&](const map::Piece& piece) {
          return map::launch_piece(Functor{{out.dtype}, grad.dtype, {piece, {param}}}, piece);
        };
        return map::run_pieces(problem, map::compiled_kernels<Functor>(), context, launch);
      } else {
        return kUnsupportedDType;
      }
    });
  });
}

}  // namespace fastops::kernels
