// The host's side of channels.cuh.
#include "kernels/core/driver.cuh"
#include "kernels/fuse/kernels/channels.cuh"
#include "kernels/fuse/kernels/specialize.cuh"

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

static std::optional<Status> launch_specialized(const Piece& piece, const ChannelsParams& params) {
  const Operands& operands = params.operands;
  SpecializedLaunch launch(piece, "kernels/fuse/kernels/channels.cuh", "fuse_channels", &params,
                           operands);
  launch.set_groups(1, {0, operands.input_groups}, {operands.input_groups, operands.group_count},
                    /*is_loop=*/true);
  params.code.list_parts(
      [&](int part, const auto& code, int start) { launch.set_steps(part, code, start); });
  return launch.launch();
}

Status launch_channels(const Piece& piece) {
  const ChannelsParams params(piece);
  const auto status = piece.may_be_specialized ? launch_specialized(piece, params) : std::nullopt;
  return status ? *status : launch(fuse_channels, piece.plan.grid, piece.context, params);
}

}  // namespace fastops::fuse
