// Asks the driver about the current GPU.
#include "kernels/api.h"
#include "kernels/core/driver.cuh"
#include "kernels/core/platform.cuh"

namespace fastops::kernels {

// An empty kernel, which stands for all the others.
__global__ void probe() {}

Status inspect_gpu(Gpu* gpu) {
  const void* const kernel = reinterpret_cast<const void*>(probe);
  *gpu = {.obstacle = obstacle_on_current_device(kernel)};
  if (gpu->obstacle != Obstacle::kNone) return {};
  gpu->takes_large_parameters = driver_takes_large_parameters();
  gpu->may_overlap_launches = can_wait_for_previous(kernel);
  int sm_count = 0, threads_per_sm = 0;
  if (const Status status = count_sms_of_current_device(&sm_count); !status.ok()) return status;
  if (const Status status = count_threads_per_sm(&threads_per_sm); !status.ok()) return status;
  gpu->sm_count = sm_count;
  gpu->warps_per_sm = threads_per_sm / kWarpSize;
  return count_shared_bytes_per_sm(&gpu->shared_bytes_per_sm);
}

Status load_kernel(const void* image, int64_t bytes, const void** kernel) {
  constexpr int kMostLocalBytes = 64;  // CUDA's sin and cos keep a few words there.
  int local_bytes = 0;
  const Status status = load_only_kernel(image, bytes, kernel, &local_bytes);
  return local_bytes > kMostLocalBytes ? "it needs more registers than a thread can have" : status;
}

Status count_shared_bytes(int* count) { return count_shared_bytes_of_current_device(count); }

const char* error_text(int cuda_error) { return text_of_error(cuda_error); }

}  // namespace fastops::kernels
