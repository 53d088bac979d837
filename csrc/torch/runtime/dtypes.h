// torch's dtypes as the kernel library's.
#pragma once

#include "runtime/op.h"

namespace fastops {

inline DType dtype_of(at::ScalarType type) {
  switch (type) {
    case at::kBool: return DType::kBool;
    case at::kByte: return DType::kUInt8;
    case at::kChar: return DType::kInt8;
    case at::kShort: return DType::kInt16;
    case at::kInt: return DType::kInt32;
    case at::kLong: return DType::kInt64;
    case at::kFloat8_e4m3fn: return DType::kFloat8E4M3;
    case at::kFloat8_e5m2: return DType::kFloat8E5M2;
    case at::kHalf: return DType::kFloat16;
    case at::kBFloat16: return DType::kBFloat16;
    case at::kFloat: return DType::kFloat32;
    case at::kDouble: return DType::kFloat64;
    default: return DType::kOpaque;
  }
}

inline DType dtype_of(const at::Tensor& tensor) { return dtype_of(tensor.scalar_type()); }

}  // namespace fastops
