// Prints what inspect_gpu makes of pretended GPUs. The linker puts each __wrap_ function in the
// place of the CUDA runtime's.
#include <cstdio>

#include "kernels/api.h"

namespace {

struct Pretence {
  int major, minor;
  cudaError_t loading;
} current;

int driver_version = 13000;

}  // namespace

extern "C" cudaError_t __wrap_cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

extern "C" cudaError_t __wrap_cudaDeviceGetAttribute(int* answer, cudaDeviceAttr attribute, int) {
  if (attribute == cudaDevAttrComputeCapabilityMajor) *answer = current.major;
  if (attribute == cudaDevAttrComputeCapabilityMinor) *answer = current.minor;
  if (attribute == cudaDevAttrMultiProcessorCount) *answer = 40;
  if (attribute == cudaDevAttrMaxSharedMemoryPerMultiprocessor) *answer = 64 * 1024;
  return cudaSuccess;
}

extern "C" cudaError_t __wrap_cudaFuncGetAttributes(cudaFuncAttributes*, const void*) {
  return current.loading;
}

extern "C" cudaError_t __wrap_cudaDriverGetVersion(int* version) {
  *version = driver_version;
  return cudaSuccess;
}

int main() {
  const char* const obstacles[] = {"none",
                                   "old driver",
                                   "old GPU",
                                   "no code",
                                   "PTX too new",
                                   "PTX compiler off",
                                   "PTX compiler failed"};
  const Pretence pretences[] = {
      {7, 0, cudaErrorNoKernelImageForDevice}, {7, 5, cudaSuccess},
      {12, 0, cudaErrorMemoryAllocation},      {8, 0, cudaErrorNoKernelImageForDevice},
      {9, 0, cudaErrorInsufficientDriver},     {9, 0, cudaErrorUnsupportedPtxVersion},
      {9, 0, cudaErrorJitCompilationDisabled}, {9, 0, cudaErrorJitCompilerNotFound},
  };
  for (const Pretence& pretence : pretences) {
    current = pretence;
    fastops::Gpu gpu;
    if (!fastops::kernels::inspect_gpu(&gpu).ok()) return 1;
    std::printf("%d.%d, %s: %s, %d SMs\n", current.major, current.minor,
                cudaGetErrorName(current.loading), obstacles[int(gpu.obstacle)], gpu.sm_count);
  }
  current = {7, 5, cudaSuccess};
  for (const int version : {12000, 12010}) {
    driver_version = version;
    fastops::Gpu gpu;
    if (!fastops::kernels::inspect_gpu(&gpu).ok()) return 1;
    std::printf("driver %d: large parameters %d, %d shared bytes\n", version,
                gpu.takes_large_parameters, gpu.shared_bytes_per_sm);
  }
}
