#include "kernels/fuse/kernels/launch_pointwise.cuh"

template fastops::Status fastops::fuse::launch_pointwise<float, 16>(const Piece&);
