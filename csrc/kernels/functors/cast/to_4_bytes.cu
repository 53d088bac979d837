#include "kernels/functors/cast/cast.cuh"

template fastops::Status fastops::kernels::cast_to<fastops::Bits<4>>(const Encoding&, DType,
                                                                     map::Problem&, const Context&);
