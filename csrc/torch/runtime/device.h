// All that the binding knows about CUDA. It comes through torch's interfaces for any device, so the
// binding compiles with no CUDA toolkit, and runs beside torch's builds for any version of CUDA.
// The tests swap this file for one that names the CPU.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

// CUDAGeneratorImpl::philox_cuda_state() has no such interface that works in a CUDA graph. As a
// weak symbol, it still lets the binding load beside a torch without CUDA, which never calls it.
asm(".weak _ZN2at17CUDAGeneratorImpl17philox_cuda_stateEm");

namespace fastops::device {

constexpr c10::DispatchKeySet kPlainKeys{c10::DispatchKey::CUDA, c10::DispatchKey::AutogradCUDA,
                                         c10::DispatchKey::AutocastCUDA,
                                         c10::DispatchKey::ADInplaceOrView};
constexpr c10::DeviceType kType = c10::kCUDA;
constexpr c10::DispatchKey kKey = c10::DispatchKey::CUDA;

inline const c10::impl::DeviceGuardImplInterface& backend() {
  return *c10::impl::getDeviceGuardImpl(kType);
}

// Makes a device current. Unlike torch's guard, it costs next to nothing if it already is.
class Guard {
 public:
  // To spare a GPU a context that it may never need, torch can put off switching to it, and call it
  // current all the same. So asking is not enough: an exchange completes that switch.
  explicit Guard(c10::Device where) : where_(where), before_(backend().exchangeDevice(where)) {}
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;

  ~Guard() {
    if (before_ != where_) backend().uncheckedSetDevice(before_);
  }

 private:
  c10::Device where_, before_;
};

inline c10::Allocator* allocator() { return at::detail::getCUDAHooks().getCUDADeviceAllocator(); }

inline at::TensorBase allocate(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                               at::ScalarType dtype, c10::Device where) {
  const Guard guard(where);
  return at::detail::empty_strided_generic(sizes, strides, allocator(), c10::DispatchKeySet(kKey),
                                           dtype);
}

inline at::TensorBase allocate(c10::IntArrayRef sizes, c10::MemoryFormat format,
                               at::ScalarType dtype, c10::Device where) {
  const Guard guard(where);
  return at::detail::empty_generic(sizes, allocator(), c10::DispatchKeySet(kKey), dtype, format);
}

// On the current device.
inline c10::DataPtr allocate_bytes(int64_t count) { return allocator()->allocate(count); }

inline void* current_stream(c10::Device where) {
  return backend().getStreamNativeHandle(backend().getStream(where));
}

// The state of the device's default generator, whose offset then moves on by `words`.
inline at::PhiloxCudaState advance_generator(c10::Device where, uint64_t words) {
  const Guard guard(where);  // The generator asks whether the current stream is being captured.
  at::Generator generator = at::detail::getCUDAHooks().getDefaultGenerator(where.index());
  const std::lock_guard lock(generator.mutex());
  return generator.get<at::CUDAGeneratorImpl>()->philox_cuda_state(words);
}

}  // namespace fastops::device
