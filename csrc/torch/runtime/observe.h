// The native side of record(), strict() and launch_limits(). The state is process-wide, because
// CUDA backward runs on another thread than the one that set it.
#pragma once

#include <ATen/record_function.h>

#include <atomic>
#include <climits>

#include "runtime/op.h"

namespace fastops {

struct Event {
  Step step;
  const Report* report = nullptr;
  Reason fallback = nullptr;
  bool is_routed_fallback = false;
};

// Null while nobody listens, so that a call pays for one load. A listener may throw.
inline std::atomic<void (*)(const Event&)> listener{nullptr};

inline std::atomic<int> block_limit{INT_MAX};
inline std::atomic<int> flat_threads{0};  // 0 leaves the choice to the plan.
inline std::atomic<KernelOverrides> kernel_overrides;

inline void report_fallback(Step step, Reason reason) {
  if (const auto notify = listener.load()) notify({step, nullptr, reason});
}

inline void report_routed_fallback(Step step, Reason reason) {
  if (const auto notify = listener.load()) notify({step, nullptr, reason, true});
}

inline void report_kernel(Step step, const Report& report) {
  if (const auto notify = listener.load()) notify({step, &report});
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

}  // namespace fastops
