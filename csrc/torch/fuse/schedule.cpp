#include "fuse/schedule.h"

#include "runtime/dtypes.h"

namespace fastops::fused {
namespace {

// Assigns an attribute of a Python object to whatever it initialises.
struct Field {
  py::object value;

  template <typename T>
  operator T() const {
    return value.cast<T>();
  }
};

Field field(py::handle object, const char* name) { return {object.attr(name)}; }

template <typename Read>
auto each_of(py::handle object, const char* name, Read read) {
  std::vector<decltype(read(object))> items;
  for (const py::handle item : object.attr(name)) items.push_back(read(item));
  return items;
}

TensorSpec read_spec(py::handle spec) {
  return {field(spec, "dtype"), field(spec, "sizes"), field(spec, "strides")};
}

Term read_term(py::handle term) {
  return {field(term, "axis"), field(term, "dim"), field(term, "step")};
}

Access read_access(py::handle access) {
  return {field(access, "tensor"),    field(access, "slot"),
          field(access, "is_output"), field(access, "keeps_slot"),
          field(access, "is_bits"),   each_of(access, "terms", read_term)};
}

Instruction read_instruction(py::handle step) {
  const auto dtype = [&](const char* name) {
    return dtype_of(step.attr(name).cast<at::ScalarType>());
  };
  return {{.opcode = fuse::Opcode{step.attr("opcode").cast<uint8_t>()},
           .type = dtype("type"),
           .slot_dtype = dtype("slot_dtype"),
           .slot = field(step, "slot")},
          field(step, "a"),
          field(step, "b")};
}

Kernel read_kernel(py::handle work) {
  Kernel kernel{field(work, "sizes"), each_of(work, "accesses", read_access),
                each_of(work, "instructions", read_instruction), field(work, "slot_bytes")};
  TORCH_INTERNAL_ASSERT(
      kernel.sizes.size() <= fuse::kMaxAxes && kernel.accesses.size() <= fuse::kMaxTensors &&
      kernel.instructions.size() <= fuse::kMaxSteps && kernel.slot_bytes <= fuse::kMaxSlotBytes);
  return kernel;
}

Action read_action(py::handle action) {
  Action result{.makes = field(action, "makes"), .frees = field(action, "frees")};
  const py::object work = action.attr("work");
  if (py::hasattr(work, "accesses")) {
    result.work = read_kernel(work);
  } else {
    result.work = Sum{field(work, "out"), field(work, "source"), field(work, "dims")};
  }
  return result;
}

}  // namespace

Schedule::Schedule(py::handle schedule)
    : input_count(field(schedule, "input_count")),
      tensors(each_of(schedule, "tensors", read_spec)),
      actions(each_of(schedule, "actions", read_action)) {
  const auto read = [&]<typename T>(T& member, const char* name) {
    member = schedule.attr(name).cast<T>();
  };
  read(results, "results");
  read(writes, "writes");
  read(tracked_inputs, "tracked_inputs");
  read(tracked_outputs, "tracked_outputs");
  read(saved, "saved");
}

py::dict opcode_names() {
  using enum fuse::Opcode;
  constexpr std::pair<const char*, fuse::Opcode> kNames[] = {
      {"load", kLoad},
      {"fetch", kFetch},
      {"store", kStore},
      {"store_y", kStoreY},
      {"keep", kKeep},
      {"swap", kSwap},
      {"fill", kFill},
      {"fill_y", kFillY},
      {"affine", kAffine},
      {"affine_y", kAffineY},
      {"affine_from_y", kAffineFromY},
      {"scale_add", kScaleAdd},
      {"add_scaled", kAddScaled},
      {"multiply", kMultiply},
      {"affine_multiply", kAffineMultiply},
      {"multiply_add", kMultiplyAdd},
      {"square", kSquare},
      {"divide", kDivide},
      {"power", kPower},
      {"scale_add_slot", kScaleAddSlot},
      {"add_scaled_slot", kAddScaledSlot},
      {"multiply_slot", kMultiplySlot},
      {"affine_multiply_slot", kAffineMultiplySlot},
      {"maximum", kMaximum},
      {"minimum", kMinimum},
      {"clamp", kClamp},
      {"clamp_keeping_zeros", kClampKeepingZeros},
      {"less", kLess},
      {"less_equal", kLessEqual},
      {"greater", kGreater},
      {"greater_equal", kGreaterEqual},
      {"equal", kEqual},
      {"not_equal", kNotEqual},
      {"less_constant", kLessConstant},
      {"less_equal_constant", kLessEqualConstant},
      {"greater_constant", kGreaterConstant},
      {"greater_equal_constant", kGreaterEqualConstant},
      {"equal_constant", kEqualConstant},
      {"not_equal_constant", kNotEqualConstant},
      {"keep_if_else_y", kKeepIfElseY},
      {"keep_unless_else_y", kKeepUnlessElseY},
      {"keep_if", kKeepIf},
      {"keep_unless", kKeepUnless},
      {"and", kAnd},
      {"or", kOr},
      {"xor", kXor},
      {"abs", kAbs},
      {"round", kRound},
      {"floor", kFloor},
      {"ceil", kCeil},
      {"trunc", kTrunc},
      {"reciprocal", kReciprocal},
      {"sqrt", kSqrt},
      {"rsqrt", kRsqrt},
      {"exp", kExp},
      {"expm1", kExpm1},
      {"log", kLog},
      {"log1p", kLog1p},
      {"sin", kSin},
      {"cos", kCos},
      {"tanh", kTanh},
      {"erf", kErf},
      {"fast_exp", kFastExp},
      {"fast_tanh", kFastTanh},
      {"fast_sigmoid", kFastSigmoid},
  };
  py::dict names;
  for (const auto& [name, opcode] : kNames) names[name] = static_cast<int>(opcode);
  return names;
}

}  // namespace fastops::fused
