// The host's side of channels.cuh.
#include "kernels/core/driver.cuh"
#include "kernels/fuse/kernels/channels.cuh"
#include "kernels/fuse/kernels/launch.h"

namespace fastops::fuse {

ChannelsParams::ChannelsParams(const Piece& piece)
    : blocks(piece.plan.grid.tiles),
      memory(piece.plan.channels->memory),
      geometry(*piece.plan.channels, piece.plan.vec_size),
      operands(piece.problem, piece.plan),
      channel_operands(piece.problem, *piece.plan.channels),
      code(piece.program, epilogue(piece.problem.all_operands()), piece.plan.slots, piece.rules) {
  const ChannelBlocks& own = *piece.plan.channels;
  const int columns = own.strips == 1 ? own.inner : own.lanes * piece.plan.vec_size;
  summed_columns = Divisor(columns);
  term_distance = own.strips == 1 ? own.inner : own.row_length;
  helper_bits = std::bit_width<unsigned>(kChannelThreads / (own.slabs_per_block * columns)) - 1;
}

Status launch_channels(const Piece& piece) {
  return launch(fuse_channels, piece.plan.grid, piece.context, ChannelsParams(piece));
}

}  // namespace fastops::fuse
