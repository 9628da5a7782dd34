import platform

import pytest

from dwconv.cpu.kernels.target import TARGET
from tests.cpu.processes import run


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not TARGET.converts_float16, reason="needs x86 with F16C to stand in"
)
def test_the_kernels_that_arm_gets():
    """They use no instruction by name, so they can be built for this processor too."""
    script = """
    from unittest.mock import patch
    from numba.core.codegen import JITCPUCodegen
    from tests.cpu.kernels import arguments_for

    with patch.object(JITCPUCodegen, "magic_tuple", lambda _: ("aarch64-linux-gnu", "generic", "+neon")):
        from dwconv.cpu.kernels.target import TARGET
    for kernel in ("channels_unrolled", "channels_long_rounds", "row_loop", "pixels_unrolled_expand"):
        check("cpu", **arguments_for(kernel, "uint8"))
    check("cpu", **arguments_for("channels_loop", "int8"), rounding="onnx")
    check("cpu", **arguments_for("row_unrolled", "float16"))
    print(TARGET.description)
    """
    assert run(script) == "portable vectors"
