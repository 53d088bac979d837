// Asks the driver about the current GPU.
#include "kernels/api.h"
#include "kernels/core/platform.cuh"

namespace fastops::kernels {

// An empty kernel, which stands for all the others.
__global__ void probe() {}

Status count_usable_sms(int* count) {
  *count = 0;
  if (!has_code_for_current_device(reinterpret_cast<const void*>(probe))) return {};
  return count_sms_of_current_device(count);
}

Status count_shared_bytes(int* count) { return count_shared_bytes_of_current_device(count); }

}  // namespace fastops::kernels
