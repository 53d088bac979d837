// Stands in for csrc/kernels/core/driver.cuh.
#pragma once

#include <utility>

#include "kernels/core/platform.cuh"

namespace fastops {

constexpr int kAssertionError = 710;

inline const char* text_of_error(int error) {
  return error == kAssertionError ? "device-side assert triggered" : "invalid launch configuration";
}

inline Obstacle obstacle_on_current_device(const void*) {
  const char* chosen = getenv("FASTOPS_EMULATE_OBSTACLE");
  return chosen ? Obstacle(atoi(chosen)) : Obstacle::kNone;
}

// Unless told otherwise, so few that small inputs reach most plans.
inline Status count_sms_of_current_device(int* count) {
  const char* chosen = getenv("FASTOPS_EMULATE_SMS");
  *count = chosen ? atoi(chosen) : 2;
  return {};
}

// So few that dropout sweeps a small tensor several times.
inline Status count_threads_per_sm(int* count) {
  *count = 512;
  return {};
}

// As on the GPUs that have the least, so that rows of moderate length are too long for it.
constexpr int kEmulatedSharedBytes = 64 * 1024;

inline Status count_shared_bytes_of_current_device(int* count) {
  *count = kEmulatedSharedBytes;
  return {};
}

inline Status count_shared_bytes_per_sm(int* count) {
  *count = 228 * 1024;  // Hopper's, so that the plans are too.
  return {};
}

inline bool can_wait_for_previous(const void*) { return false; }

inline bool driver_takes_large_parameters() { return !getenv("FASTOPS_EMULATE_OLD_DRIVER"); }

template <typename Params>
Status launch(void (*kernel)(Params), const Grid& grid, const Context& context,
              const Params& params) {
  const int blocks = std::min<int64_t>(grid.tiles, context.max_blocks);
  if (blocks < 1 || grid.threads > 1024 || grid.shared_bytes > kEmulatedSharedBytes)
    return Status::from_cuda(1);
  emulator::run_grid(blocks, grid.threads, grid.shared_bytes, [&] { kernel(params); });
  return Status::from_cuda(std::exchange(has_failed_assertion, false) ? kAssertionError : 0);
}

inline Status clear_bytes(void* data, size_t bytes, const Context&) {
  memset(data, 0, bytes);
  return {};
}

}  // namespace fastops
