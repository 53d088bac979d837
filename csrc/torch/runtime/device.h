// All that the binding knows about CUDA, which is through torch alone.
// The tests swap this file for one that names the CPU.
#pragma once

#include <ATen/EmptyTensor.h>
#include <c10/core/DeviceGuard.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

namespace fastops::device {

constexpr c10::DispatchKeySet kPlainKeys{c10::DispatchKey::CUDA, c10::DispatchKey::AutogradCUDA,
                                         c10::DispatchKey::AutocastCUDA,
                                         c10::DispatchKey::ADInplaceOrView};
constexpr c10::DeviceType kType = c10::kCUDA;
constexpr c10::DispatchKey kKey = c10::DispatchKey::CUDA;

// Makes a device current. Unlike torch's guard, it costs next to nothing if it already is.
class Guard {
 public:
  explicit Guard(c10::Device where) {
    if (c10::cuda::current_device() != where.index()) {
      guard_.emplace(where);
    } else {
      // To spare a GPU a context that it may never need, torch can put off switching to it, and
      // call it current all the same.
      c10::cuda::SetTargetDevice();
    }
  }

 private:
  std::optional<c10::DeviceGuard> guard_;
};

inline at::TensorBase allocate(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                               at::ScalarType dtype, c10::Device where) {
  const Guard guard(where);
  return at::detail::empty_strided_generic(sizes, strides, c10::cuda::CUDACachingAllocator::get(),
                                           c10::DispatchKeySet(c10::DispatchKey::CUDA), dtype);
}

inline at::TensorBase allocate(c10::IntArrayRef sizes, c10::MemoryFormat format,
                               at::ScalarType dtype, c10::Device where) {
  const Guard guard(where);
  return at::detail::empty_generic(sizes, c10::cuda::CUDACachingAllocator::get(),
                                   c10::DispatchKeySet(c10::DispatchKey::CUDA), dtype, format);
}

inline void* current_stream(c10::Device where) {
  return c10::cuda::getCurrentCUDAStream(where.index()).stream();
}

inline void check(int cuda_error) {
  if (cuda_error) C10_CUDA_CHECK(static_cast<cudaError_t>(cuda_error));
}

}  // namespace fastops::device
