"""The OpenCL backend."""

from dwconv.core.backend import Builder
from dwconv.core.depthwise import DepthwiseSpec
from dwconv.core.operators import SPECS
from dwconv.gpu.kernels.depthwise import Depthwise
from dwconv.gpu.kernels.discovery import has_gpu, list_devices
from dwconv.gpu.kernels.families.runner import Lowered
from dwconv.gpu.kernels.place import place_for
from dwconv.gpu.kernels.transfer import to_device, to_host

BUILDERS: dict[type, Builder] = {DepthwiseSpec: Depthwise, **dict.fromkeys(SPECS, Lowered)}

__all__ = ["BUILDERS", "has_gpu", "list_devices", "place_for", "to_device", "to_host"]
