// Stands in for csrc/torch/runtime/device.h: CPU tensors play the part of CUDA tensors.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/cuda/PhiloxCudaState.h>

namespace fastops::device {

constexpr c10::DispatchKeySet kPlainKeys{c10::DispatchKey::CPU, c10::DispatchKey::AutogradCPU,
                                         c10::DispatchKey::AutocastCPU,
                                         c10::DispatchKey::ADInplaceOrView};
constexpr c10::DeviceType kType = c10::kCPU;
constexpr c10::DispatchKey kKey = c10::DispatchKey::CPU;

struct Guard {
  explicit Guard(c10::Device) {}
};

// Poisoned, so that an element which no thread writes cannot be right by luck.
inline at::TensorBase poisoned(at::TensorBase tensor) {
  if (tensor.numel() > 0) std::memset(tensor.mutable_data_ptr(), 0x7b, tensor.storage().nbytes());
  return tensor;
}

inline at::TensorBase allocate(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                               at::ScalarType dtype, c10::Device) {
  return poisoned(at::detail::empty_strided_cpu(sizes, strides, dtype));
}

inline at::TensorBase allocate(c10::IntArrayRef sizes, c10::MemoryFormat format,
                               at::ScalarType dtype, c10::Device) {
  return poisoned(at::detail::empty_cpu(sizes, dtype, /*pin_memory=*/false, format));
}

inline c10::DataPtr allocate_bytes(int64_t count) {
  const at::TensorBase bytes = allocate(count, c10::MemoryFormat::Contiguous, at::kByte, kType);
  return bytes.storage().set_data_ptr({});
}

inline void* current_stream(c10::Device) { return nullptr; }

// Takes the state from the CPU's generator, as tests/emulator/dropout.py does for eager. That also
// moves on by `words`, so that a wrong count shows. An odd seed comes as it would in a CUDA graph.
inline at::PhiloxCudaState advance_generator(c10::Device, uint64_t words) {
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const std::lock_guard lock(generator.mutex());
  const auto next = [&] { return generator.get<at::CPUGeneratorImpl>()->random64(); };
  const uint64_t seed = next(), offset = next() / 4 * 4;
  while (words--) next();
  if (seed % 2 == 0) return {seed, offset};
  static thread_local int64_t in_graph[2];
  in_graph[0] = seed;
  in_graph[1] = offset - 12;
  return {in_graph, in_graph + 1, 12};
}

}  // namespace fastops::device
