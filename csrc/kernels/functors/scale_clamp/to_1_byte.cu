#include "kernels/functors/scale_clamp/scale_clamp.cuh"

template fastops::Status fastops::kernels::scale_clamp_to<fastops::Bits<1>>(const ScaleClampCall&,
                                                                            map::Problem&,
                                                                            const Context&);
