// What a traced function read from outside itself, as a list that is run again at every call.
//
// That does two jobs at once. It checks that the trace still holds, and it collects the call's
// tensors and numbers, wherever they were found. fastops/_fuse/trace/reads.py writes the list.
#pragma once

#include "fuse/binding.h"

namespace fastops::fused {

enum class ReadKind {
  // These add a value, which is missing if Python raises.
  kConstant,
  kItem,       // subject[constant]
  kAttribute,  // getattr(subject, constant)
  kCall,       // constant(subject)

  // These check a value against a constant.
  kIsMissing,
  kIs,
  kHasType,
  kEquals,
  kHasLength,
  kHasNoHooks,  // It is a dict, in which each of the constant's keys has an empty dict.
  kHasHooks,    // The opposite. A replay skips this too.
  kClassHas,    // The constant is a class, a name, and what the class has by that name.
  kIsSameAs,    // The operand is another value.
  kIsDistinct,  // From the others that are checked this way.

  // These collect.
  kNumber,
  kTensor,  // The constant is its signature.
};

// Null if it is absent.
py::object find_in_dict(py::handle dict, py::handle key);

// What a trace depends on in a tensor, but for its sizes and strides.
int64_t signature_of(const at::Tensor& tensor);

struct Collected {
  c10::SmallVector<py::object, 256> values;
  Tensors tensors;
  // The numbers, sizes and strides in the order of the reads, with each float as its bits.
  c10::SmallVector<int64_t, 64> key;
  c10::SmallVector<bool, 64> is_float;

  py::list numbers() const;
};

class Reads {
 public:
  // Each is a kind, the index of the value that it reads, and the index of its constant. They hold
  // only in the modes that the calling thread is in now.
  using Read = std::tuple<ReadKind, int, int>;
  explicit Reads(std::vector<Read> reads);

  // `collected` starts with the values that all others are read from. A replay overlooks hooks.
  bool run(py::handle constants, Collected& collected, bool is_replay) const;

 private:
  std::vector<Read> reads_;
  int64_t modes_;
};

}  // namespace fastops::fused
