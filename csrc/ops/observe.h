// The native side of record(), strict() and launch_limits(). The state is process-wide, because
// CUDA backward runs on another thread than the one that set it.
#pragma once

#include <ATen/record_function.h>

#include <atomic>
#include <climits>
#include <string>

#include "kernels/common/launch.h"
#include "ops/op.h"

namespace fastops {

struct Event {
  Step step;
  const char* kernel = nullptr;
  std::string plan;
  Reason fallback = nullptr;
  bool is_routed_fallback = false;
};

// Null while nobody listens, so that a call pays for one load. A listener may throw.
inline std::atomic<void (*)(const Event&)> listener{nullptr};

inline std::atomic<int> block_limit{INT_MAX};
inline std::atomic<int> flat_threads{0};  // 0 leaves the choice to the plan.

inline void report_fallback(Step step, Reason reason) {
  if (const auto notify = listener.load()) notify({step, nullptr, {}, reason});
}

inline void report_routed_fallback(Step step, Reason reason) {
  if (const auto notify = listener.load()) notify({step, nullptr, {}, reason, true});
}

template <typename Describe>
void report_kernel(Step step, const char* kernel, Describe&& describe) {
  if (const auto notify = listener.load()) notify({step, kernel, describe(), nullptr});
}

// Shows a step in torch.profiler, as fastops::name, for as long as it lives.
class ProfiledStep {
 public:
  explicit ProfiledStep(Step step) {
    auto callbacks = at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION);
    if (callbacks) range_.emplace(std::move(*callbacks)).before("fastops::" + step.name());
  }

 private:
  std::optional<at::RecordFunction> range_;
};

inline std::string describe(const Grid& grid, int max_blocks) {
  return c10::str("blocks=", std::min<int64_t>(grid.tiles, max_blocks), " threads=", grid.threads);
}

inline void report_no_work(Step step) {
  report_kernel(step, "none", [] { return std::string(); });
}

}  // namespace fastops
