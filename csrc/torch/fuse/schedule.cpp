#include "fuse/schedule.h"

#include "runtime/dtypes.h"

namespace fastops::fused {
namespace {

// Initialises a struct's member from the attribute of a Python object, whatever the member's type.
struct Field {
  py::object value;

  template <typename T>
  operator T() const {
    if constexpr (std::is_same_v<T, DType>)
      return dtype_of(value.cast<at::ScalarType>());
    else if constexpr (std::is_same_v<T, ReduceOp> || std::is_same_v<T, fuse::Opcode>)
      return T{value.cast<uint8_t>()};
    else
      return value.cast<T>();
  }

  Field operator()(const char* name) const { return {value.attr(name)}; }

  template <typename Read>
  auto each(Read read) const {
    std::vector<decltype(read(*this))> items;
    for (const py::handle item : value)
      items.push_back(read(Field{py::reinterpret_borrow<py::object>(item)}));
    return items;
  }
};

Access read_access(Field x) {
  const auto term = [](Field t) { return Term{t("axis"), t("dim"), t("step")}; };
  return {x("tensor").value.cast<std::optional<TensorId>>(),
          x("slot"),
          x("part"),
          x("is_output"),
          x("owns_slot"),
          x("is_bits"),
          x("is_per_row"),
          x("terms").each(term),
          {x("reduce_op"), x("slot_dtype"), x("dtype")},
          x("scale")};
}

Instruction read_instruction(Field x) {
  const Field own = x("step");
  fuse::Step step{x("opcode"), own("type"), own("slot_dtype"), own("slot")};
  step.is_per_row = own("is_per_row").value.cast<bool>();
  step.part = own("part").value.cast<int>();
  TORCH_INTERNAL_ASSERT(computes_in(step.opcode, step.type));
  return {step, x("a"), x("b")};
}

Kernel read_kernel(Field x) {
  Kernel kernel{x("sizes"),
                x("accesses").each(read_access),
                x("instructions").each(read_instruction),
                x("slot_bytes"),
                x("row_slot_bytes"),
                x("loops"),
                x("row_axes"),
                x("has_whole_rows"),
                x("has_channels"),
                x("makes"),
                x("frees")};
  TORCH_INTERNAL_ASSERT(
      kernel.sizes.size() <= fuse::kMaxAxes && kernel.accesses.size() <= fuse::kMaxTensors &&
      kernel.instructions.size() <= fuse::kMaxSteps && kernel.slot_bytes <= fuse::kMaxSlotBytes &&
      kernel.loops <= fuse::kMaxLoops);
  return kernel;
}

TensorSpec read_tensor(Field x) {
  return {x("dtype"), x("sizes"), x("strides"), x("starts_at_zero")};
}

Draw read_draw(Field x) {
  return {x("probability"), x("vec_size"), x("numel"),
          x("aligned_input").value.cast<std::optional<TensorId>>()};
}

NodeSpec read_node(Field x) {
  return {x("outputs"), x("edges"), x("saved"), x("is_gated"), x("may_defer"), x("is_identity")};
}

}  // namespace

Schedule read_schedule(py::handle given) {
  const Field x{py::reinterpret_borrow<py::object>(given)};
  Schedule schedule{x("input_count"),
                    x("draws").each(read_draw),
                    x("tensors").each(read_tensor),
                    x("kernels").each(read_kernel),
                    x("aliases"),
                    x("results"),
                    x("writes"),
                    x("nodes").each(read_node),
                    x("gates"),
                    x("reordered_inputs")};
  for (const Kernel& kernel : schedule.kernels) {
    schedule.is_wide |= kernel.has_channels;
    for (const Instruction& one : kernel.instructions)
      schedule.is_wide |= width_of(one.step.type) == 8;
  }
  return schedule;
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
