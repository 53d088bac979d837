#include "kernels/fuse/kernels/rows.cuh"

template fastops::Status fastops::fuse::launch_rows<double, 8>(const Piece&);
