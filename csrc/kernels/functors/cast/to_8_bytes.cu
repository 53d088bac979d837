#include "kernels/functors/cast/cast.cuh"

namespace fastops::kernels {

template Status cast_to<Bits<8>>(const Encoding&, DType, map::Problem&, const Context&);

}  // namespace fastops::kernels
