#include "ops/route.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <sstream>

#include "ops/device.h"
#include "ops/eligibility.h"
#include "ops/observe.h"
#include "ops/ops.h"

namespace fastops {
namespace {

std::atomic<bool> routes_copy{false}, routes_clamp{false}, routes_reduce{false};

// An overload's arguments, in the order of its schema.
using Values = c10::ArrayRef<c10::IValue>;
using Handler = Outcome (*)(Op, Values);

enum class Writes { kNew, kSelf, kOut };

at::Tensor tensor_or_none(const c10::IValue& value) {
  return value.isTensor() ? value.toTensor() : at::Tensor();
}

Outcome route_copy(Op, Values values) {
  return copy_into(values[0].toTensor(), values[1].toTensor());
}

// (self, bounds..., out?), where clamp has two bounds and its one-sided variants have one.
template <Writes kWrites>
Outcome route_clamp(Op op, Values values) {
  const c10::IValue none;
  const c10::IValue& low = op == Op::kClampMax ? none : values[1];
  const c10::IValue& high = op == Op::kClampMin ? none : values[op == Op::kClamp ? 2 : 1];
  const auto run = [&](const auto& lows, const auto& highs) {
    return clamp(op, values[0].toTensor(), lows, highs, kWrites == Writes::kSelf,
                 kWrites == Writes::kOut ? values.back().toTensor() : at::Tensor());
  };
  if (low.isTensor() || high.isTensor()) return run(tensor_or_none(low), tensor_or_none(high));
  for (const c10::IValue* bound : {&low, &high}) {
    if (!bound->isNone() && !bound->isInt() && !bound->isDouble()) return kBadBound;
  }
  return run(low.toOptional<at::Scalar>(), high.toOptional<at::Scalar>());
}

// (self, dim, keepdim, dtype, out?). Autocast has had its say by now.
template <Writes kWrites>
Outcome route_reduction(Op op, Values values) {
  const at::Tensor& x = values[0].toTensor();
  const at::Tensor out = kWrites == Writes::kOut ? values.back().toTensor() : at::Tensor();
  const at::ScalarType dtype =
      values[3].toOptional<at::ScalarType>().value_or((out.defined() ? out : x).scalar_type());
  return reduce_dims(op, x, values[1].isNone() ? at::DimVector() : values[1].toDimVector(),
                     values[2].toBool(), dtype, out);
}

struct Overload {
  c10::OperatorHandle handle;
  Op op;
  Handler handler;
  const std::atomic<bool>* is_routed;
};

class Route final : public c10::OperatorKernel {
 public:
  explicit Route(const Overload& overload)
      : overload_(overload),
        arity_(overload.handle.schema().arguments().size()),
        original_(overload.handle.getComputedKernelForDispatchKey(device::kKey)) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    if (*overload_.is_routed) {
      Outcome outcome = try_ours(torch::jit::last(*stack, arity_));
      if (!outcome.declined) {
        torch::jit::drop(*stack, arity_);
        stack->emplace_back(std::move(outcome.result));
        return;
      }
      report_routed_fallback(overload_.op, outcome.declined);
    }
    original_.callBoxed(handle, keys, stack);
  }

 private:
  Outcome try_ours(Values values) const {
    // The kernels above this one record the gradient and bump the version.
    const c10::AutoGradMode no_grad(false);
    const at::AutoDispatchBelowADInplaceOrView no_versions;
    // The call's keys would not do: copy_ gets lazily negated tensors with that key stripped.
    for (const c10::IValue& value : values) {
      if (!value.isTensor()) continue;
      if (!value.toTensor().defined()) return "a tensor is undefined";
      if (const Reason reason = check_tensor(value.toTensor())) return reason;
    }
    const ProfiledStep profiled(overload_.op);
    return overload_.handler(overload_.op, values);
  }

  Overload overload_;
  size_t arity_;
  c10::SafeKernelFunction original_;
};

std::vector<Overload> every_overload() {
  std::vector<Overload> overloads;
  const auto add = [&](const std::atomic<bool>& is_routed, Op op, const std::string& name,
                       const std::string& variant, Handler handler) {
    const auto handle =
        c10::Dispatcher::singleton().findSchemaOrThrow(("aten::" + name).c_str(), variant.c_str());
    overloads.push_back({handle, op, handler, &is_routed});
  };

  add(routes_copy, Op::kCopyInto, "copy_", "", route_copy);
  for (const Op op : {Op::kClamp, Op::kClampMin, Op::kClampMax}) {
    const std::string name = name_of(op);
    for (const std::string bounds : {"", "Tensor"}) {
      add(routes_clamp, op, name, bounds, route_clamp<Writes::kNew>);
      add(routes_clamp, op, name + "_", bounds, route_clamp<Writes::kSelf>);
      add(routes_clamp, op, name, bounds.empty() ? "out" : "Tensor_out", route_clamp<Writes::kOut>);
    }
  }
  // The overloads without `dim` call these.
  add(routes_reduce, Op::kMean, "mean", "dim", route_reduction<Writes::kNew>);
  add(routes_reduce, Op::kMean, "mean", "out", route_reduction<Writes::kOut>);
  add(routes_reduce, Op::kSum, "sum", "dim_IntList", route_reduction<Writes::kNew>);
  add(routes_reduce, Op::kSum, "sum", "IntList_out", route_reduction<Writes::kOut>);
  return overloads;
}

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

void register_route(const Overload& overload) {
  IgnoreWarnings ignore;
  const c10::WarningUtils::WarningHandlerGuard quiet(&ignore);
  // Never destroyed: other threads may still be running ops at exit.
  static auto* library =
      new torch::Library(torch::Library::IMPL, "aten", device::kKey, __FILE__, __LINE__);
  library->impl(c10::toString(overload.handle.operator_name()).c_str(),
                torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Route>(overload)));
}

}  // namespace

void set_routing(bool copy, bool clamp, bool reduce) {
  routes_copy = copy;
  routes_clamp = clamp;
  routes_reduce = reduce;
  if (!copy && !clamp && !reduce) return;

  static std::vector<Overload> unregistered = every_overload();
  for (auto overload = unregistered.begin(); overload != unregistered.end();) {
    // Another library's kernel keeps its op. Nor could a route fall back on it: it may be removed.
    if (*overload->is_routed && runs_torchs_own_kernel(overload->handle)) {
      register_route(*overload);
      overload = unregistered.erase(overload);
    } else {
      ++overload;
    }
  }
}

}  // namespace fastops
