"""The ONNX importer, against the `onnx` package's own cases and its evaluator."""

import pickle
import warnings

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import dwconv
from dwconv.core.errors import ModelError
from dwconv.graph.importers.onnx_operators import TRANSLATIONS
from tests.graph.files import Onnx, random, small_onnx_network

# Their cases feed what we only take as a constant.
ONLY_CONSTANT = {
    "Ceil",
    "Floor",
    "Where",
    "Equal",
    "Mod",
    "Range",
    "Tile",
    "Expand",
    "ConstantOfShape",
    "ReduceProd",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def assert_as_onnx(path, x, backend="reference", model=None):
    results = (model or dwconv.load(path, backend)).run({"x": x}).values()
    for result, expected in zip(results, ReferenceEvaluator(str(path)).run(None, {"x": x}), strict=True):
        np.testing.assert_allclose(result, expected, 1e-5, 1e-5, strict=True)


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def test_each_of_onnxs_cases_is_right_or_refused(path):
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    passed = set()
    # Older releases of `onnx` expect there what ONNX Runtime and newer ones do not give.
    for case in (case for case in cases if case.name != "test_resize_downsample_scales_linear_align_corners"):
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        kinds = {node.op_type for node in model.graph.node}
        inputs, outputs = ([_array(value) for value in part] for part in case.data_sets[0])
        if len(model.graph.node) > 30 or not all(isinstance(x, (np.ndarray, np.generic)) for x in inputs):
            continue
        variables = 0 if kinds <= ONLY_CONSTANT else 1
        for entry, values in list(zip(model.graph.input, inputs, strict=True))[variables:]:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), entry.name))
        onnx.save(model, path)
        try:
            loaded = dwconv.load(path, "reference")
            results = loaded.run(dict(zip(loaded.inputs, inputs, strict=False)))
        except ModelError:
            continue
        for result, expected in zip(results.values(), outputs, strict=True):
            tolerance = 2e-3 if result.dtype == np.float16 else 1e-5
            np.testing.assert_allclose(
                result, expected, max(case.rtol, tolerance), tolerance, err_msg=case.name, strict=True
            )
        passed |= kinds
    assert passed >= TRANSLATIONS.keys() | {
        "QuantizeLinear",
        "DequantizeLinear",
        "QLinearConv",
        "QLinearMatMul",
    }


def test_a_small_network(backend, path):
    assert_as_onnx(small_onnx_network(path), random(1, 3, 12, 12), backend)


def test_open_sizes_follow_the_input(path):
    model = dwconv.load(small_onnx_network(path, ("batch", 3, "height", "width")), "reference")
    assert (model.inputs["x"].shape, model.open_axes) == ((1, 3, 224, 224), {"x": (0, 2, 3)})
    for shape in [(3, 3, 12, 9), (1, 3, 8, 8)]:
        assert_as_onnx(path, random(*shape), model=model)
    with pytest.raises(dwconv.DwconvError, match=r"must have shape \(any, 3, any, any\), got \(1, 4, 8, 8\)"):
        model(random(1, 4, 8, 8))
    with pytest.raises(dwconv.DwconvError, match=r"operator \d+ \(MaxPool\): no window fits"):
        model(random(1, 3, 2, 2))


def test_a_fixed_batch_can_be_changed_when_loading(path):
    add = Onnx((1, 4, 1, 1))
    add.save(path, add("Softmax", add("Reshape", "x", [1, 4])))
    model = dwconv.load(path, "reference", shapes={"x": (3, 4, 1, 1)})
    np.testing.assert_allclose(model(np.ones((3, 4, 1, 1), "f4")), np.full((3, 4), 0.25))


@pytest.mark.parametrize("declared", [(1, 3, "height", 4), ("batch", 3, 5, 4)])
def test_open_sizes_leave_a_reshapes_1_alone(path, declared):
    add = Onnx(declared)
    outputs = [add("Reshape", y, [1, -1]) for y in ("x", add("Gather", "x", np.int64(0)))]
    assert_as_onnx(add.save(path, *outputs), random(1 if declared[0] == 1 else 3, 3, 5, 4))


def test_a_declared_size_may_count_a_window_that_lies_in_the_padding(path):
    add = Onnx((1, 1, 5))
    add.save(path, add("MaxPool", "x", kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1))
    assert dwconv.load(path, "reference")(np.float32([[[1, 2, 3, 4, 5]]])).tolist() == [[[1, 3, 5]]]


def test_any_nearest_resize_may_change_the_quantization(path):
    add, first, second = (
        Onnx((1, 2, 3, 4), opset=21),
        (np.float32(0.01), np.int8(0)),
        (np.float32(0.03), np.int8(9)),
    )
    y = add("DequantizeLinear", add("QuantizeLinear", "x", *first), *first)
    y = add("Resize", y, "", np.float32([1, 1, 3, 3]), nearest_mode="ceil")
    assert_as_onnx(add.save(path, add("QuantizeLinear", y, *second)), random(1, 2, 3, 4))


def test_opset_10_rounds_up_when_it_shrinks(path):
    add = Onnx((1, 1, 1, 4), opset=10)
    add.save(path, add("Resize", "x", np.float32([1, 1, 1, 0.6])))
    assert dwconv.load(path, "reference")(np.float32([[[[1, 2, 3, 4]]]])).ravel().tolist() == [1, 3]


def test_an_exponent_may_add_axes(path):
    add = Onnx((3,))
    assert_as_onnx(add.save(path, add("Pow", "x", np.float32([[2]]))), random(3))


def test_arithmetic_on_a_quantizers_plain_integers_is_refused(path):
    add = Onnx((3,))
    add.save(path, add("Max", add("QuantizeLinear", "x", np.float32(0.1), np.uint8(20)), np.uint8(20)))
    with pytest.raises(dwconv.UnsupportedOperatorError, match="Max on uint8"):
        dwconv.load(path)


def test_a_keyword_spotters_1d_layers(path):
    add = Onnx((2, 6, 20))
    y = add("Conv", "x", random(6, 1, 5), group=6, pads=[8, 0], dilations=[2])
    y = add("Conv", y, random(4, 6, 3), random(4), strides=[2], auto_pad="SAME_LOWER")
    y = add("BatchNormalization", y, *(random(4, seed=seed) + 2 for seed in range(4)))
    y = add("GlobalAveragePool", add("MaxPool", y, kernel_shape=[3]))
    assert_as_onnx(add.save(path, add("ArgMax", y, axis=1), y), random(2, 6, 20))


def test_weights_in_a_file_of_their_own(path):
    small_onnx_network(path, save_as_external_data=True, location="weights.bin", size_threshold=64)
    model = dwconv.load(path, "reference")
    assert_as_onnx(path, random(1, 3, 12, 12), model=pickle.loads(pickle.dumps(model)))
    (path.parent / "weights.bin").unlink()
    with pytest.raises(ModelError, match=r"the external data of .*weights\.bin"):
        dwconv.load(path)


def test_every_missing_operator_is_named_at_once(path):
    add = Onnx((1, 1, 4, 4))
    cubic, kept = add("Resize", "x", "", np.float32([1, 1, 2, 2]), mode="cubic"), add("Relu", "x")
    add.save(path, add("Sin", add("Relu", add("Erf", kept))), cubic)
    with pytest.raises(
        dwconv.UnsupportedOperatorError, match=r"operators: Erf, Resize with mode='cubic', Sin$"
    ):
        dwconv.load(path)
    assert list(dwconv.load(path, outputs=[kept]).outputs) == [kept]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["nothing"]}, "outputs must name tensors that the model computes"),
        ({"outputs": "x"}, "outputs must be a list"),
        ({"shapes": {"y": (1,)}}, r"shapes must name some of the inputs \['x'\]"),
        ({"shapes": {"x": (1,)}}, "must have 4 axes"),
        ({"rounding": "up"}, "rounding must be one of"),
    ],
)
def test_bad_options(path, options, message):
    with pytest.raises(dwconv.DwconvError, match=message):
        dwconv.load(small_onnx_network(path), **options)
