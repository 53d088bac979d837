// Forcing and forbidding kernels. Tests do so to reach every kernel with small tensors, and
// benchmarks to measure what each one gains.
#pragma once

#include <cstdint>

namespace fastops {

enum class Kernel : uint8_t {
  kFlat,
  kPeriodic,
  kAlignedRows,
  kRows,  // Each engine has a kernel of this name.
  kRepeat,
  kQuads,
  kStrided,
  kTile,
  kBox,
  kDirect,
  kWarpRows,
  kShortRows,
  kSlabs,
  kColumns,
  // Variants that mostly serve small calls. record() reports them by the kernel's own name.
  kShortStrided,
  kScalarColumns,
  kScalarPointwise,
};

constexpr const char* kKernelNames[] = {
    "flat",    "periodic", "aligned_rows",  "rows",           "repeat",          "quads",
    "strided", "tile",     "box",           "direct",         "warp_rows",       "short_rows",
    "slabs",   "columns",  "short_strided", "scalar_columns", "scalar_pointwise"};

constexpr const char* name_of(Kernel kernel) { return kKernelNames[static_cast<int>(kernel)]; }

// A forced kernel takes every call that it can, and a forbidden one only those that no other can.
struct alignas(8) KernelOverrides {
  uint32_t forced = 0, forbidden = 0;  // A bit for each Kernel.

  constexpr bool is_empty() const { return !forced && !forbidden; }
  constexpr bool forces(Kernel kernel) const { return forced >> static_cast<int>(kernel) & 1; }
  constexpr bool forbids(Kernel kernel) const { return forbidden >> static_cast<int>(kernel) & 1; }

  // These two take the planner's own answer, and return the one that holds.

  constexpr bool takes(Kernel kernel, bool by_default = true) const {
    return forces(kernel) || (by_default && !forbids(kernel));
  }

  constexpr bool prefers(Kernel kernel, Kernel rival, bool by_default) const {
    const int lead = forces(kernel) - forbids(kernel) - forces(rival) + forbids(rival);
    return lead ? lead > 0 : by_default;
  }
};

}  // namespace fastops
