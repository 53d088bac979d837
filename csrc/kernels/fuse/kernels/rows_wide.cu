#include "kernels/fuse/kernels/launch_rows.cuh"

template fastops::Status fastops::fuse::launch_rows<double, 8>(const Piece&);
