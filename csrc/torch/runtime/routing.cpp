#include "runtime/routing.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <sstream>

#include "runtime/device.h"
#include "runtime/eligibility.h"
#include "runtime/observe.h"

namespace fastops {
namespace {

struct Overload {
  RouteKind kind;
  const Op* op;
  std::string name;
  Route::Handler handler;
};

std::vector<Overload>& unregistered_overloads() {
  static std::vector<Overload> overloads;
  return overloads;
}

std::atomic<bool>& is_routed(RouteKind kind) {
  static std::atomic<bool> kinds[3] = {};
  return kinds[static_cast<int>(kind)];
}

class RoutingKernel final : public c10::OperatorKernel {
 public:
  RoutingKernel(const Overload& overload, const c10::OperatorHandle& handle)
      : overload_(overload),
        arity_(handle.schema().arguments().size()),
        original_(handle.getComputedKernelForDispatchKey(device::kKey)) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    if (is_routed(overload_.kind)) {
      Outcome outcome = try_ours(torch::jit::last(*stack, arity_));
      if (!outcome.declined) {
        torch::jit::drop(*stack, arity_);
        stack->emplace_back(std::move(outcome.result));
        return;
      }
      report_routed_fallback(*overload_.op, outcome.declined);
    }
    original_.callBoxed(handle, keys, stack);
  }

 private:
  Outcome try_ours(Route::Values values) const {
    // The kernels above this one record the gradient and bump the version.
    const c10::AutoGradMode no_grad(false);
    const at::AutoDispatchBelowADInplaceOrView no_versions;
    // The call's keys would not do: copy_ gets lazily negated tensors with that key stripped.
    for (const c10::IValue& value : values) {
      if (!value.isTensor()) continue;
      if (!value.toTensor().defined()) return "a tensor is undefined";
      if (const Reason reason = check_tensor(value.toTensor())) return reason;
    }
    const ProfiledStep profiled(*overload_.op);
    return overload_.handler(values);
  }

  Overload overload_;
  size_t arity_;
  c10::SafeKernelFunction original_;
};

// The dispatcher tells whose a kernel is only by the file that registered it, in lines such as
// "CUDA: registered at .../ATen/RegisterCUDA_0.cpp:6227 [kernel]".
bool runs_torchs_own_kernel(const c10::OperatorHandle& handle) {
  const std::string label = c10::str(device::kKey, ": ");
  std::istringstream table(handle.dumpComputedTable());
  for (std::string line; std::getline(table, line);) {
    if (line.rfind(label, 0) == 0) return line.find("/ATen/Register") != std::string::npos;
  }
  return false;
}

// The dispatcher warns when a kernel is replaced, which here is the point.
struct IgnoreWarnings final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

// Another library's kernel keeps its op. Nor could a route fall back on it: it may be removed.
bool try_to_register(const Overload& overload) {
  const c10::OperatorName name = torch::jit::parseName(c10::str("aten::", overload.name));
  const auto handle = c10::Dispatcher::singleton().findSchema(name).value();
  if (!runs_torchs_own_kernel(handle)) return false;

  IgnoreWarnings ignore;
  const c10::WarningUtils::WarningHandlerGuard quiet(&ignore);
  // Never destroyed: other threads may still be running ops at exit.
  static auto* library =
      new torch::Library(torch::Library::IMPL, "aten", device::kKey, __FILE__, __LINE__);
  library->impl(overload.name.c_str(), torch::CppFunction::makeFromBoxedFunctor(
                                           std::make_unique<RoutingKernel>(overload, handle)));
  return true;
}

}  // namespace

Route::Route(RouteKind kind, const Op& op, std::string overload, Handler handler) {
  unregistered_overloads().push_back({kind, &op, std::move(overload), handler});
}

void set_routing(bool copy, bool clamp, bool reduce) {
  is_routed(RouteKind::kCopy) = copy;
  is_routed(RouteKind::kClamp) = clamp;
  is_routed(RouteKind::kReduce) = reduce;
  std::erase_if(unregistered_overloads(), [](const Overload& overload) {
    return is_routed(overload.kind) && try_to_register(overload);
  });
}

}  // namespace fastops
