// The elementwise engine: runs a functor (see functor.cuh) with the kernel that the plan names.
#pragma once

#include "kernels/map/box/box.cuh"
#include "kernels/map/flat.cuh"
#include "kernels/map/periodic.cuh"
#include "kernels/map/quads.cuh"
#include "kernels/map/ragged_rows.cuh"
#include "kernels/map/repeat.cuh"
#include "kernels/map/strided.cuh"
#include "kernels/map/tile/tile.cuh"

namespace fastops::map {

template <typename Functor, typename KernelPlan>
constexpr bool is_compiled() {
  constexpr CompiledKernels kHas = compiled_kernels<Functor>();
  if (std::is_same_v<KernelPlan, StridedPlan>) return true;
  if (std::is_same_v<KernelPlan, TilePlan> || std::is_same_v<KernelPlan, BoxPlan>)
    return kHas.tile_and_box;
  if (std::is_same_v<KernelPlan, PeriodicPlan>) return kHas.periodic;
  if (std::is_same_v<KernelPlan, RepeatPlan>) return kHas.repeat;
  if (std::is_same_v<KernelPlan, QuadsPlan>) return kHas.quads;
  if (std::is_same_v<KernelPlan, RaggedRowsPlan> && kVecSize<Functor> <= kMaxScalarVecSize)
    return false;
  return kHas.flat_and_rows;
}

template <typename Functor>
Status launch_piece(const Functor& functor, const Piece& piece) {
  const SavedBits& bits = piece.problem.bits;
  if (bits.data && !kUsesBits<Functor>) return "this kernel saves no bits";
  if (bits.unwritten_bytes && piece.plan.shares_bit_words) {
    const Status status =
        clear_bytes(bits.data + bits.first_bit / 8, bits.unwritten_bytes, piece.context);
    if (!status.ok()) return status;
  }
  const auto launch_if_compiled = [&]<typename KernelPlan>(const KernelPlan& kernel) -> Status {
    if constexpr (is_compiled<Functor, KernelPlan>()) {
      return launch_kernel(kernel, functor, piece);
    } else {
      return kNotCompiled;
    }
  };
  return std::visit(launch_if_compiled, piece.plan.kernel);
}

template <typename Functor>
Status run(const Functor& functor, Problem& problem, const Context& context) {
  return run_pieces(problem, compiled_kernels<Functor>(), context,
                    [&](const Piece& piece) { return launch_piece(functor, piece); });
}

}  // namespace fastops::map
