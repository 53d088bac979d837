#include "runtime/gpus.h"

#include <array>
#include <atomic>

#include "runtime/device.h"

namespace fastops {
namespace {

struct Explanation {
  Reason reason;
  const char* remedy;
};

Explanation explain(Obstacle obstacle) {
  constexpr const char* kAddThisGpu =
      "Add that GPU to TORCH_CUDA_ARCH_LIST and reinstall; `python -m fastops` shows how.";
  switch (obstacle) {
    case Obstacle::kNone: break;
    case Obstacle::kOldDriver:
      return {"the driver is missing, or too old for the CUDA that built the kernels",
              "Update it, or reinstall with CUDA_HOME at an older toolkit."};
    case Obstacle::kOldGpu:
      return {"this GPU is older than compute capability 7.5", "No build of fastops serves it."};
    case Obstacle::kNoCode: return {"the build has no code for this GPU", kAddThisGpu};
    case Obstacle::kPtxTooNew:
      return {"the build has only PTX for this GPU, and the driver is too old to compile it",
              kAddThisGpu};
    case Obstacle::kPtxCompilerOff:
      return {"the build has only PTX for this GPU, and CUDA_DISABLE_PTX_JIT forbids compiling it",
              kAddThisGpu};
    case Obstacle::kPtxCompilerFailed:
      return {"the build has only PTX for this GPU, and the driver failed to compile it",
              kAddThisGpu};
  }
  return {};
}

Gpu probe(c10::Device where) {
  const device::Guard guard(where);
  Gpu gpu;
  throw_if_failed(kernels::inspect_gpu(&gpu));
  if (const auto [reason, remedy] = explain(gpu.obstacle); reason) {
    TORCH_WARN("fastops leaves its ops on ", where, " to PyTorch: ", reason, ". ", remedy);
  }
  return gpu;
}

}  // namespace

Gpu known_gpu(c10::Device where) {
  static_assert(std::atomic<Gpu>::is_always_lock_free);
  static std::array<std::atomic<Gpu>, 256> known{};
  std::atomic<Gpu>& entry = known[static_cast<uint8_t>(where.index())];
  Gpu gpu = entry;
  const bool was_asked = gpu.sm_count > 0 || gpu.obstacle != Obstacle::kNone;
  if (!was_asked) entry = gpu = probe(where);
  return gpu;
}

Reason check_gpu(c10::Device where) { return explain(known_gpu(where).obstacle).reason; }

void throw_if_failed(Status status) {
  if (!status.cuda_error) return;
  throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, status.cuda_error,
                              c10::str("CUDA error: ", kernels::error_text(status.cuda_error)));
}

}  // namespace fastops
