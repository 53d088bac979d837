// Launching, and all else that the host asks of CUDA. The tests swap this file, as they do
// platform.cuh.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "kernels/core/launch.h"

namespace fastops {

inline const char* text_of_error(int error) { return cudaGetErrorString(cudaError_t(error)); }

inline Status ask_current_device(cudaDeviceAttr attribute, int* answer) {
  int device = 0;
  const cudaError_t error = cudaGetDevice(&device);
  if (error != cudaSuccess) return Status::from_cuda(error);
  return Status::from_cuda(cudaDeviceGetAttribute(answer, attribute, device));
}

// cvt.pack and tanh.approx, in platform.cuh, are missing before compute capability 7.5.
inline bool current_device_is_too_old() {
  int major = 0, minor = 0;
  return ask_current_device(cudaDevAttrComputeCapabilityMajor, &major).ok() &&
         ask_current_device(cudaDevAttrComputeCapabilityMinor, &minor).ok() &&
         10 * major + minor < 75;
}

// Asking about a kernel loads it. Other errors, such as a lack of memory, may pass, and are left to
// the launch that meets them.
inline Obstacle obstacle_on_current_device(const void* kernel) {
  if (current_device_is_too_old()) return Obstacle::kOldGpu;
  cudaFuncAttributes attributes;
  switch (cudaFuncGetAttributes(&attributes, kernel)) {
    case cudaErrorInsufficientDriver:
    case cudaErrorCallRequiresNewerDriver: return Obstacle::kOldDriver;
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorInvalidKernelImage: return Obstacle::kNoCode;
    case cudaErrorUnsupportedPtxVersion: return Obstacle::kPtxTooNew;
    case cudaErrorJitCompilationDisabled: return Obstacle::kPtxCompilerOff;
    case cudaErrorJitCompilerNotFound:
    case cudaErrorInvalidPtx: return Obstacle::kPtxCompilerFailed;
    default: return Obstacle::kNone;
  }
}

inline Status count_sms_of_current_device(int* count) {
  return ask_current_device(cudaDevAttrMultiProcessorCount, count);
}

inline Status count_threads_per_sm(int* count) {
  return ask_current_device(cudaDevAttrMaxThreadsPerMultiProcessor, count);
}

// From the driver of CUDA 12.1, which is version 530.
inline bool driver_takes_large_parameters() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess && version >= 12010;
}

inline Status count_shared_bytes_per_sm(int* count) {
  return ask_current_device(cudaDevAttrMaxSharedMemoryPerMultiprocessor, count);
}

inline Status count_shared_bytes_of_current_device(int* count) {
  return ask_current_device(cudaDevAttrMaxSharedMemoryPerBlockOptin, count);
}

// Always for all that there is, since another thread may be about to launch with more than this
// one.
inline Status allow_more_shared_memory(const void* kernel) {
  int bytes = 0;
  if (const Status status = count_shared_bytes_of_current_device(&bytes); !status.ok())
    return status;
  return Status::from_cuda(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
}

// Older PTX, compiled by the driver for a newer GPU, has no wait in it and would race.
inline bool can_wait_for_previous(const void* kernel) {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess && attributes.ptxVersion >= 90;
}

// Loads a cubin for good, and counts the local memory of a thread.
inline Status load_only_kernel(const void* image, int64_t, const void** kernel, int* local_bytes) {
#if CUDART_VERSION >= 12080
  int version = 0;
  // An older one cannot load a kernel while a graph is being captured.
  if (cudaDriverGetVersion(&version) || version < 12030) return "the driver is older than 545";
  cudaLibrary_t library;
  cudaKernel_t found;
  cudaFuncAttributes attributes;
  cudaError_t error = cudaLibraryLoadData(&library, image, {}, {}, 0, {}, {}, 0);
  if (!error) error = cudaLibraryEnumerateKernels(&found, 1, library);
  if (!error) error = cudaFuncGetAttributes(&attributes, found);
  if (!error) *kernel = found, *local_bytes = attributes.localSizeBytes;
  return Status::from_cuda(error);
#else
  return "fastops was built with a CUDA older than 12.8";
#endif
}

inline Status count_resident_blocks(const void* entry, const Grid& grid, int* per_sm) {
  return Status::from_cuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
      per_sm, entry, grid.threads, grid.shared_bytes));
}

// `entry` is a kernel's address, or what load_only_kernel() gave.
inline Status launch_entry(const void* entry, const Grid& grid, const Context& context,
                           const void* params) {
  cudaLaunchConfig_t config{};
  config.gridDim = static_cast<unsigned>(std::min<int64_t>(grid.tiles, context.max_blocks));
  config.blockDim = grid.threads;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(context.stream);

  if (grid.shared_bytes > kMaxSharedBytes) {
    if (const Status status = allow_more_shared_memory(entry); !status.ok()) return status;
  }
  cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
  if (grid.overlaps_previous && context.may_overlap_launches) {
    overlap.val.programmaticStreamSerializationAllowed = 1;
    config.attrs = &overlap;
    config.numAttrs = 1;
  }
  void* arguments[] = {const_cast<void*>(params)};
  return Status::from_cuda(cudaLaunchKernelExC(&config, entry, arguments));
}

template <typename Params>
Status launch(void (*kernel)(Params), const Grid& grid, const Context& context,
              const Params& params) {
  return launch_entry(reinterpret_cast<const void*>(kernel), grid, context, &params);
}

inline Status clear_bytes(void* data, size_t bytes, const Context& context) {
  return Status::from_cuda(
      cudaMemsetAsync(data, 0, bytes, static_cast<cudaStream_t>(context.stream)));
}

}  // namespace fastops
