// The elementwise engine: runs a functor (see functor.cuh) with the kernel that the plan names.
#pragma once

#include "kernels/core/driver.cuh"
#include "kernels/map/box/box.cuh"
#include "kernels/map/flat.cuh"
#include "kernels/map/periodic.cuh"
#include "kernels/map/quads.cuh"
#include "kernels/map/ragged_rows.cuh"
#include "kernels/map/repeat.cuh"
#include "kernels/map/strided.cuh"
#include "kernels/map/tile/tile.cuh"

namespace fastops::map {

template <typename Functor>
constexpr bool is_compiled(Kernel kernel) {
  constexpr CompiledKernels kHas = compiled_kernels<Functor>();
  switch (kernel) {
    case Kernel::kStrided: return true;
    case Kernel::kTile:
    case Kernel::kBox: return kHas.tile_and_box;
    case Kernel::kPeriodic: return kHas.periodic;
    case Kernel::kRepeat: return kHas.repeat;
    case Kernel::kQuads: return kHas.quads;
    case Kernel::kRows: return kHas.flat_and_rows && kVecSize<Functor> > kMaxScalarVecSize;
    default: return kHas.flat_and_rows;
  }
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
    if constexpr (is_compiled<Functor>(KernelPlan::kKernel)) {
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
