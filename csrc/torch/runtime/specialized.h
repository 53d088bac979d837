// The kernels that specialize() has asked for, by their source and their GPU.
//
// Python compiles them, on any thread. A kernel is loaded by the thread that next launches it, as
// CUDA's own lazy loading does: a call into CUDA from another thread could spoil a graph capture.
#pragma once

#include <c10/core/Device.h>

#include <atomic>
#include <string>

#include "kernels/api.h"

namespace fastops {

class SpecializedKernel {
 public:
  // Only the first of these calls counts.
  void set_image(std::string machine_code) { finish(State::kCompiled, std::move(machine_code)); }
  void refuse(std::string reason) { finish(State::kRefused, std::move(reason)); }

  bool is_being_compiled() const { return state_ == State::kCompiling; }

  // Its GPU must be current.
  Reason get(const void** kernel);

 private:
  enum class State { kCompiling, kCompiled, kLoading, kLoaded, kRefused };

  void finish(State state, std::string text);

  std::atomic<State> state_ = State::kCompiling;
  std::string text_;  // The machine code until it is loaded, or why there is no kernel.
  const void* kernel_ = nullptr;
};

// Has a kernel compiled, now or later. It may throw. The kernel lives as long as the process.
using Compile = void (*)(c10::Device, const KernelSource&, SpecializedKernel&);

// The state of specialize().
inline std::atomic<Compile> compile_specialized{nullptr};
inline std::atomic<bool> specializes{false}, waits_for_specialized{false};
inline std::atomic<int64_t> least_specialized_elements{0};

// As Specializer::find(), but this may throw.
Reason find_specialized(c10::Device where, const KernelSource& source, const void** kernel);

}  // namespace fastops
