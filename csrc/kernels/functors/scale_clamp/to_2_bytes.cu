#include "kernels/functors/scale_clamp/scale_clamp.cuh"

namespace fastops::kernels {

template Status scale_clamp_to<Bits<2>>(const ScaleClampCall&, map::Problem&, const Context&);

}  // namespace fastops::kernels
