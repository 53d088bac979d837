#include "kernels/fuse/kernels/pointwise.cuh"

namespace fastops::fuse {

template Status launch_pointwise<float, 16>(const Piece&);

}  // namespace fastops::fuse
