#include "kernels/functors/scale_clamp/scale_clamp.cuh"

template fastops::Status fastops::kernels::scale_clamp_to<fastops::Bits<2>>(const ScaleClampCall&,
                                                                            map::Problem&,
                                                                            const Context&);
