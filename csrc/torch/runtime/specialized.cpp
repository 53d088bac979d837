#include "runtime/specialized.h"

#include <map>
#include <mutex>
#include <unordered_map>

namespace fastops {
namespace {

// Held only briefly, and never while Python is called.
std::mutex mutex;

// It lets a lookup take a string_view, and so allocate nothing.
struct Hash : std::hash<std::string_view> {
  using is_transparent = void;
};

// And whether it is new.
std::pair<SpecializedKernel&, bool> entry_for(c10::Device where, const KernelSource& source) {
  using ByNumbers = std::unordered_map<std::string, SpecializedKernel, Hash, std::equal_to<>>;
  // Never destroyed: other threads may still be running ops at exit.
  static auto& all = *new std::map<std::pair<c10::DeviceIndex, const char*>, ByNumbers>;
  const std::string_view numbers(reinterpret_cast<const char*>(source.numbers),
                                 source.count * sizeof(int));
  const std::lock_guard lock(mutex);
  ByNumbers& own = all[{where.index(), source.name}];
  if (const auto known = own.find(numbers); known != own.end()) return {known->second, false};
  return {own[std::string(numbers)], true};
}

}  // namespace

void SpecializedKernel::finish(State state, std::string text) {
  const std::lock_guard lock(mutex);
  if (is_being_compiled()) text_ = std::move(text), state_ = state;
}

Reason SpecializedKernel::get(const void** kernel) {
  // Loading can wait for the GPU, so other threads go on with the evaluator meanwhile.
  if (State compiled = State::kCompiled;
      state_ == compiled && state_.compare_exchange_strong(compiled, State::kLoading)) {
    const Status status = kernels::load_kernel(text_.data(), text_.size(), &kernel_);
    text_ = status.cuda_error
                ? std::string("it did not load: ") + kernels::error_text(status.cuda_error)
                : std::string(status.declined ? status.declined : "");
    state_ = status.ok() ? State::kLoaded : State::kRefused;
  }
  switch (state_) {
    case State::kLoaded: return *kernel = kernel_, nullptr;
    case State::kRefused: return text_.c_str();
    default: return "it is being compiled";
  }
}

Reason find_specialized(c10::Device where, const KernelSource& source, const void** kernel) {
  const auto [entry, is_new] = entry_for(where, source);
  const Compile compile = compile_specialized;
  if (is_new || (waits_for_specialized && entry.is_being_compiled())) compile(where, source, entry);
  return entry.get(kernel);
}

}  // namespace fastops
