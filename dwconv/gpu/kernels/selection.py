"""Which kernel and tile a problem gets: the tuned one if there is one, else the first default that suits."""

import warnings

from dwconv.core.depthwise import DepthwiseSpec
from dwconv.gpu.kernels import tuning_file
from dwconv.gpu.kernels.defaults import preferences
from dwconv.gpu.kernels.device import Device
from dwconv.gpu.kernels.launch import Launch, build
from dwconv.gpu.kernels.problem import Problem
from dwconv.gpu.kernels.tile import Tile
from dwconv.gpu.kernels.weights import Traits

Arrangement = tuple[int, tuple[int, ...], tuple[int, ...], int, int]
"""A Problem's batch, strides and addresses modulo 16."""


def select(spec: DepthwiseSpec, arrangement: Arrangement, device: Device, traits: Traits) -> Launch | None:
    """None if the elements are not aligned."""
    key = (spec, arrangement, traits, tuning_file.current(device))
    launch: Launch | None = device.prepared.get(key)
    return launch or device.prepared.add(key, _select(device, *key))


def _select(
    device: Device, spec: DepthwiseSpec, arrangement: Arrangement, traits: Traits, tuned: tuning_file.Tiles
) -> Launch | None:
    problem = Problem(spec, *arrangement, traits.quick)
    if not (problem.x.is_aligned and problem.y.is_aligned):
        return None
    if not traits.finite:
        # Zeros of padding times such a weight are NaN, and only this kernel multiplies them all.
        return general_launch(problem, device)
    if tile := tuned.by_id.get(problem.id):
        if launch := build(problem, tile, device):
            return launch
        warnings.warn(
            f"{tuned.path}: {tile} does not suit {problem.id}, so the default is used", stacklevel=2
        )
    return default_launch(problem, device)


def default_launch(problem: Problem, device: Device) -> Launch:
    return next(launch for tile in preferences(problem, device) if (launch := build(problem, tile, device)))


def general_launch(problem: Problem, device: Device) -> Launch:
    """The slow kernel that suits every problem."""
    launch = build(problem, Tile("general", group=min(128, device.max_group)), device)
    assert launch is not None
    return launch
