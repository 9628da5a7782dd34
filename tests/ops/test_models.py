"""Real layers, fed what LiteRT's reference kernels compute for a photo, must give LiteRT's bits."""

import pytest

from tests.oracle import assert_identical


@pytest.fixture(scope="module", params=["mobilenet_v2_1.0_224_quant", "tf2_mobilenet_v2_1.0_224_ptq"])
def layers(request, models):
    reader = pytest.importorskip("benchmarks.real_layers")
    return list(reader.real_layers(models / f"{request.param}.tflite", models / "images" / "cat.bmp"))


def test_mobilenet_v2(backend, layers):
    assert len(layers) == 17
    for layer in layers:
        assert len(set(layer.output.values.flat[:5000])) > 20, f"{layer.name} was fed no real activations"
        assert_identical(layer.fed.layer(backend)(layer.fed.x), layer.output)
