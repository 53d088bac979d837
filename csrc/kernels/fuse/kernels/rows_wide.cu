#include "kernels/fuse/kernels/rows.cuh"

namespace fastops::fuse {

template Status launch_rows<double, 8>(const Piece&);

}  // namespace fastops::fuse
