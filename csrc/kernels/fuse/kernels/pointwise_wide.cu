#include "kernels/fuse/kernels/launch_pointwise.cuh"

template fastops::Status fastops::fuse::launch_pointwise<double, 8>(const Piece&);
