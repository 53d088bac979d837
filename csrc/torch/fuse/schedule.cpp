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
  return {field(spec, "dtype"), field(spec, "sizes"), field(spec, "strides"),
          field(spec, "starts_at_zero")};
}

Term read_term(py::handle term) {
  return {field(term, "axis"), field(term, "dim"), field(term, "step")};
}

DType dtype_field(py::handle object, const char* name) {
  return dtype_of(object.attr(name).cast<at::ScalarType>());
}

Access read_access(py::handle access) {
  return {field(access, "tensor"),
          field(access, "slot"),
          field(access, "is_output"),
          field(access, "owns_slot"),
          field(access, "is_bits"),
          field(access, "is_per_row"),
          each_of(access, "terms", read_term),
          {fuse::ReduceOp{access.attr("reduce_op").cast<uint8_t>()},
           dtype_field(access, "slot_dtype"), dtype_field(access, "dtype")},
          field(access, "scale")};
}

Instruction read_instruction(py::handle step) {
  return {{.opcode = fuse::Opcode{step.attr("opcode").cast<uint8_t>()},
           .type = dtype_field(step, "type"),
           .slot_dtype = dtype_field(step, "slot_dtype"),
           .slot = field(step, "slot"),
           .is_per_row = field(step, "is_per_row")},
          field(step, "a"),
          field(step, "b")};
}

Kernel read_kernel(py::handle given) {
  Kernel kernel{field(given, "sizes"),
                each_of(given, "accesses", read_access),
                each_of(given, "instructions", read_instruction),
                field(given, "slot_bytes"),
                field(given, "row_slot_bytes"),
                field(given, "row_axes"),
                field(given, "has_whole_rows")};
  TORCH_INTERNAL_ASSERT(
      kernel.sizes.size() <= fuse::kMaxAxes && kernel.accesses.size() <= fuse::kMaxTensors &&
      kernel.instructions.size() <= fuse::kMaxSteps && kernel.slot_bytes <= fuse::kMaxSlotBytes);
  return kernel;
}

Action read_action(py::handle action) {
  return {read_kernel(action.attr("kernel")), field(action, "makes"), field(action, "frees")};
}

NodeSpec read_node(py::handle node) {
  return {field(node, "outputs"), field(node, "edges"), field(node, "saved"),
          field(node, "is_gated"), field(node, "may_defer")};
}

}  // namespace

Schedule::Schedule(py::handle schedule)
    : input_count(field(schedule, "input_count")),
      tensors(each_of(schedule, "tensors", read_spec)),
      actions(each_of(schedule, "actions", read_action)),
      nodes(each_of(schedule, "nodes", read_node)) {
  const auto read = [&]<typename T>(T& member, const char* name) {
    member = schedule.attr(name).cast<T>();
  };
  read(results, "results");
  read(writes, "writes");
  read(gates, "gates");
  for (const Action& action : actions) {
    for (const Instruction& instruction : action.kernel.instructions) {
      is_wide |= instruction.step.type != DType::kFloat32;
    }
  }
}

py::dict opcode_names() {
  using enum fuse::Opcode;
  constexpr std::pair<const char*, fuse::Opcode> kNames[] = {
      {"load", kLoad},
      {"fetch", kLoadY},
      {"store", kStore},
      {"store_y", kStoreY},
      {"keep", kMoveToY},
      {"swap", kSwap},
      {"store_saturated", kStoreSaturated},
      {"round_to_bfloat16", kRoundToBFloat16},
      {"round_to_half", kRoundToHalf},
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
      {"keep_within_slot", kSelectWithinSlot},
      {"add_product", kAddProduct},
      {"subtract_product", kSubtractProduct},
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
      {"within", kWithin},
      {"keep_within", kSelectWithin},
      {"share_unless_less", kMaximumGradient},
      {"share_unless_greater", kMinimumGradient},
      {"keep_if_else_y", kSelect},
      {"keep_unless_else_y", kSelectSwapped},
      {"keep_if", kSelectConstant},
      {"keep_unless", kSelectConstantSwapped},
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
      {"row_sum", kRowSum},
      {"row_sum_of_squares", kRowSumOfSquares},
      {"row_dot", kRowDot},
      {"row_dot_slot", kRowDotSlot},
      {"row_maximum", kRowMaximum},
      {"row_minimum", kRowMinimum},
      {"row_magnitude", kRowMagnitude},
      {"fill_from_row", kFillFromRow},
      {"fill_y_from_row", kFillYFromRow},
      {"times_row", kTimesRow},
      {"plus_row", kPlusRow},
      {"over_row", kOverRow},
      {"add_times_row", kAddTimesRow},
      {"add_times_row_slot", kAddTimesRowSlot},
      {"times_row_slot", kTimesRowSlot},
      {"plus_row_slot", kPlusRowSlot},
      {"gather_sum", kAccumulateSum},
      {"gather_maximum", kAccumulateMaximum},
      {"gather_minimum", kAccumulateMinimum},
  };
  py::dict names;
  for (const auto& [name, opcode] : kNames) names[name] = static_cast<int>(opcode);
  return names;
}

}  // namespace fastops::fused
