// Runs the real device guard and torch's real c10_cuda on a pretended machine with two GPUs: this
// program's CUDA runtime functions take the place of the library's. It prints where each step ran.
#include <c10/core/impl/COW.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <cstdio>
#include <cstdlib>

#include "runtime/allocate.h"

namespace c10::cuda::_internal {
void setHasPrimaryContext(bool (*)(DeviceIndex));
}

namespace {

int real_device = 0;
bool has_context[] = {false, true};

struct ReportingAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    std::printf("allocated on %d\n", real_device);
    void* data = std::malloc(bytes);
    return {data, data, std::free, c10::Device(c10::kCUDA, real_device)};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

at::Tensor byte_in(c10::Storage storage) {
  return at::detail::make_tensor<c10::TensorImpl>(std::move(storage),
                                                  c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                                  caffe2::TypeMeta::Make<uint8_t>());
}

}  // namespace

extern "C" cudaError_t cudaGetDeviceCount(int* count) {
  *count = 2;
  return cudaSuccess;
}

extern "C" cudaError_t cudaGetDevice(int* device) {
  *device = real_device;
  return cudaSuccess;
}

extern "C" cudaError_t cudaSetDevice(int device) {
  real_device = device;
  has_context[device] = true;
  return cudaSuccess;
}

extern "C" cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = *greatest = 0;
  return cudaSuccess;
}

#if CUDART_VERSION >= 13000
extern "C" cudaError_t cudaStreamGetCaptureInfo(cudaStream_t, cudaStreamCaptureStatus* status,
                                                unsigned long long*, cudaGraph_t*,
                                                const cudaGraphNode_t**, const cudaGraphEdgeData**,
                                                size_t*) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}
#endif

extern "C" cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

int main() {
  c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex i) { return has_context[i]; });
  const c10::Device first(c10::kCUDA, 0), second(c10::kCUDA, 1);

  ReportingAllocator allocator;
  c10::Storage storage;
  {
    const c10::cuda::CUDAGuard on_second(second);
    storage = c10::Storage(c10::Storage::use_byte_size_t{}, 1, &allocator);
  }
  std::printf("torch says %d, really %d\n", c10::cuda::current_device(), real_device);
  {
    const fastops::device::Guard guard(first);
    std::printf("guarded %d\n", real_device);
  }

  const at::Tensor lazy =
      byte_in(c10::impl::cow::lazy_clone_storage(*storage.unsafeGetStorageImpl()));
  lazy.unsafeGetTensorImpl()->set_sizes_contiguous({1});
  fastops::writable_data(lazy);
  std::printf("back on %d\n", real_device);

  c10::cuda::setCurrentCUDAStream(
      c10::cuda::getStreamFromExternal(reinterpret_cast<cudaStream_t>(4096), 1));
  const auto stream_of = [](c10::Device where) {
    return reinterpret_cast<size_t>(fastops::device::current_stream(where));
  };
  std::printf("streams %zu and %zu\n", stream_of(first), stream_of(second));
  std::printf("the caching allocator: %d\n",
              fastops::device::allocator() == c10::cuda::CUDACachingAllocator::get());

  for (const c10::Device where : {second, second, first}) {
    std::printf("offset %lu\n", fastops::device::advance_generator(where, 8).offset_.val);
  }
}
