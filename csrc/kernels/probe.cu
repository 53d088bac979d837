// An empty kernel, to ask the driver whether the build covers a GPU.
#include "kernels/common/platform.cuh"
#include "kernels/kernels.h"

namespace fastops::kernels {

__global__ void probe() {}

bool runs_on_current_device() {
  return has_code_for_current_device(reinterpret_cast<const void*>(probe));
}

}  // namespace fastops::kernels
