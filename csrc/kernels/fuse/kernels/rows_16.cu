#include "kernels/fuse/kernels/rows.cuh"

namespace fastops::fuse {

template Status launch_rows<float, 16>(const Piece&);

}  // namespace fastops::fuse
