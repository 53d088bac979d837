#include "kernels/fuse/kernels/pointwise.cuh"

namespace fastops::fuse {

template Status launch_pointwise<float, 8>(const Piece&);

}  // namespace fastops::fuse
