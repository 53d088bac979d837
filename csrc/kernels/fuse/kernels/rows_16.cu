#include "kernels/fuse/kernels/launch_rows.cuh"

template fastops::Status fastops::fuse::launch_rows<float, 16>(const Piece&);
