#include "kernels/fuse/kernels/pointwise.cuh"

namespace fastops::fuse {

template Status launch_pointwise<double, 8>(const Piece&);

}  // namespace fastops::fuse
