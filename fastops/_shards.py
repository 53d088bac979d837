"""DTensors, as FSDP2 makes them. Their package takes long to import, so this does that late."""

from typing import Any

from torch import Tensor

# A mesh, and for each of its dimensions whether the ranks along it have the same elements.
Division = tuple[Any, ...]


def is_distributed(x: Tensor) -> bool:
    return hasattr(x, "device_mesh")


def local_part(x: Any, like: Any) -> Tensor:
    """This rank's part of `x`, when that is divided as `like` is."""
    if x.placements != like.placements:
        x = x.redistribute(placements=like.placements)
    return x.to_local()  # type: ignore[no-any-return]


def division_of(x: Any) -> Division | None:
    if not is_distributed(x):
        return None
    return x.device_mesh, *(placement.is_replicate() for placement in x.placements)


def sum_over_ranks(own: Tensor, division: Division | None) -> Tensor:
    """`own` is a sum over this rank's part of tensors that are divided so."""
    if division is None:
        return own
    from torch.distributed.tensor import DTensor, Partial, Replicate

    mesh, *are_replicas = division
    placements = [Replicate() if is_replica else Partial() for is_replica in are_replicas]
    return DTensor.from_local(own, mesh, placements).full_tensor()
