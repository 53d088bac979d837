// Stands in for csrc/kernels/core/driver.cuh.
#pragma once

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string>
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

inline Status run_grid(const Grid& grid, const Context& context, const std::function<void()>& f) {
  const int blocks = std::min<int64_t>(grid.tiles, context.max_blocks);
  if (blocks < 1 || grid.threads > 1024 || grid.shared_bytes > kEmulatedSharedBytes)
    return Status::from_cuda(1);
  emulator::run_grid(blocks, grid.threads, grid.shared_bytes, f);
  return Status::from_cuda(std::exchange(emulator::has_failed_assertion, false) ? kAssertionError
                                                                                : 0);
}

template <typename Params>
Status launch(void (*kernel)(Params), const Grid& grid, const Context& context,
              const Params& params) {
  return run_grid(grid, context, [&] { kernel(params); });
}

// The image is a shared library from tests/emulator/compiler.py. Its file stays open, since
// dlopen() would take another with the same name for this one.
inline Status load_only_kernel(const void* image, int64_t bytes, const void** kernel, int*) {
  const int file = memfd_create("kernel", MFD_CLOEXEC);
  if (write(file, image, bytes) != bytes) return Status::from_cuda(1);
  void* const library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  *kernel = library ? dlsym(library, "entry") : nullptr;
  return Status::from_cuda(!*kernel);
}

inline Status count_resident_blocks(const void*, const Grid&, int* per_sm) {
  *per_sm = 3;
  return {};
}

inline Status launch_entry(const void* entry, const Grid& grid, const Context& context,
                           const void* params) {
  const auto kernel = reinterpret_cast<void (*)(const void*)>(const_cast<void*>(entry));
  return run_grid(grid, context, [&] { kernel(params); });
}

inline Status clear_bytes(void* data, size_t bytes, const Context&) {
  memset(data, 0, bytes);
  return {};
}

}  // namespace fastops
