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
          {ReduceOp{access.attr("reduce_op").cast<uint8_t>()}, dtype_field(access, "slot_dtype"),
           dtype_field(access, "dtype")},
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
      TORCH_INTERNAL_ASSERT(computes_in(instruction.step.opcode, instruction.step.type));
      is_wide |= instruction.step.type != DType::kFloat32;
    }
  }
}

py::dict opcode_table() {
  py::dict table;
  for (int number = 0; number < fuse::kOpcodeCount; ++number) {
    using namespace fuse::flag;
    const auto opcode = static_cast<fuse::Opcode>(number);
    table[py::str(name_of(opcode)).attr("lower")()] = py::make_tuple(
        number, has(opcode, kA), has(opcode, kB), has(opcode, kSlot), has(opcode, kReducesRow));
  }
  return table;
}

}  // namespace fastops::fused
