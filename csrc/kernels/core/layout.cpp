#include "kernels/core/layout.h"

namespace fastops {

int64_t units_touched(const Layout& layout, int operand, int width, int elements, int bytes) {
  Layout covered = layout.leading(elements);
  covered.simplify(operand);
  int64_t runs = 1, run_bytes = width;
  for (const Dim& dim : covered) {
    const int64_t stride = dim.stride[operand] * width;
    if (stride < std::max<int64_t>(run_bytes + 1, bytes)) {
      run_bytes += (dim.size - 1) * stride;
    } else {
      runs *= dim.size;
    }
  }
  return runs * ceil_div<int64_t>(run_bytes, bytes) * elements / covered.numel();
}

}  // namespace fastops
