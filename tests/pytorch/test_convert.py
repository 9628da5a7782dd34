import copy
import io
import logging
import pickle
from unittest import mock

import pytest

import dwconv

torch = pytest.importorskip("torch")
convert = pytest.importorskip("dwconv.torch").convert
revert = pytest.importorskip("dwconv.torch").revert
nn = torch.nn
pytestmark = pytest.mark.cpu
X = torch.linspace(-2, 2, 2 * 3 * 8 * 9).reshape(2, 3, 8, 9).sin()


class Block(nn.Sequential):
    def __init__(self, channels):
        super().__init__(
            nn.Conv2d(channels, channels, 3, padding=1, groups=channels), nn.BatchNorm2d(channels), nn.ReLU6()
        )


def networks(**options):
    """A converted one, and its twin."""
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 4, 1), Block(4), nn.Flatten(2), nn.Conv1d(4, 8, 4, groups=4, bias=False)
    )
    for tensor in network[1][1].state_dict().values():
        tensor.copy_(torch.rand(tensor.shape) + 0.5)
    return convert(copy.deepcopy(network), **options).eval(), network.eval()


@pytest.mark.parametrize("fuse", [False, True])
def test_parameters_and_keys_stay_and_swaps_are_logged(caplog, fuse):
    _, network = networks()
    parameters, keys = list(network.parameters()), list(network.state_dict())
    with caplog.at_level(logging.INFO, "dwconv.torch"):
        assert convert(convert(network, fuse=fuse), fuse=fuse) is network
    assert all(a is b for a, b in zip(network.parameters(), parameters, strict=True))
    assert list(network.state_dict()) == keys
    expected = ["swapped '1.0'", "swapped '3'", *["fused in '1'", "not fused '3'", "not fused '3'"] * fuse]
    assert [message.split(":")[0] for message in caplog.messages] == expected


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_steps_of_training_agree(calls, fuse, training):
    pair = networks(fuse=fuse)
    for network in pair:
        optimizer = torch.optim.SGD(network.train(training).parameters(), 0.1)
        for _ in range(2):
            optimizer.zero_grad()
            network(X).square().mean().backward()
            optimizer.step()
    assert len(calls) == 4
    torch.testing.assert_close(*(network.state_dict() for network in pair))


@pytest.mark.parametrize("fuse", [False, True])
@torch.no_grad()
def test_changes_through_data_are_never_stale(calls, fuse):
    pair = networks(fuse=fuse)
    for _ in range(2):
        torch.testing.assert_close(*(network(X) for network in pair))
        for network in pair:
            network[1][0].weight.data.mul_(-2)
            network[1][1].running_mean.data.add_(0.3)
    assert calls[0].args[2].activation == dwconv.Activation("relu6" if fuse else "identity")


@torch.no_grad()
def test_a_hook_keeps_its_layer_unfused():
    seen, pair = [], networks(fuse=True)
    for network in pair:
        network[1][1].register_forward_hook(lambda layer, inputs, output: seen.append(inputs[0]))
        network(X)
    torch.testing.assert_close(*seen)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("rank", [1, 2])
def test_padding_modes(calls, mode, rank):
    layer = (nn.Conv1d, nn.Conv2d)[rank - 1](3, 3, 3, padding=2, groups=3, padding_mode=mode)
    x = X if rank == 2 else X.flatten(2)
    torch.testing.assert_close(layer(x), convert(layer)(x))
    assert len(calls) == 1


@pytest.mark.parametrize("function", [convert, revert])
def test_only_a_module_is_taken(function):
    with pytest.raises(dwconv.DwconvError, match=r"module must be a torch\.nn\.Module"):
        function("model.pt")


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: nn.Conv2d(3, 3, 1), "no convolution whose groups equal its input channels"),
        (lambda: nn.Sequential(nn.Conv2d(4, 4, 1, groups=2)), "skipped '0': it has 2 groups for 4 input"),
        (lambda: nn.Conv1d(1, 512, 10), "512 filters share one input channel"),
        (lambda: nn.LazyConv2d(4, 3, groups=4), "it is lazy"),
        (lambda: torch.jit.script(nn.Conv2d(3, 3, 1, groups=3)), "TorchScript"),
    ],
)
def test_a_warning_says_why_nothing_was_converted(make, reason):
    with pytest.warns(UserWarning, match=f"convert changed nothing.*{reason}"):
        convert(make())


@pytest.mark.parametrize("fuse", [False, True])
def test_copies_and_pickles(fuse):
    network = convert(nn.Sequential(*networks()[1][1]).eval(), fuse=fuse)
    for twin in (copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        assert type(twin) is type(network)
        torch.testing.assert_close(twin(X[:, [0, 1, 2, 0]]), network(X[:, [0, 1, 2, 0]]))


@pytest.mark.parametrize(("fuse", "dynamic"), [(False, True), (True, False)])
def test_compile_in_one_graph(calls, fuse, dynamic):
    network, twin = networks(fuse=fuse)
    results = []
    for each, function in ((network, torch.compile(network, fullgraph=True, dynamic=dynamic)), (twin, twin)):
        y = function(X)
        results.append([y, *torch.autograd.grad(y.sum(), list(each.parameters()))])
    assert len(calls) == 2
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


CANNOT_LOAD = pytest.mark.xfail(
    torch.__version__ < "2.7", reason="it cannot load this network even without dwconv"
)


@pytest.mark.parametrize("fuse", [pytest.param(False, marks=CANNOT_LOAD), True])
def test_export_with_an_open_batch(fuse):
    (network, twin), saved = networks(fuse=fuse), io.BytesIO()
    program = torch.export.export(network, (X,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    assert str(program.graph).count("dwconv.conv2d") == str(program.graph).count("dwconv.conv1d") == 1
    torch.export.save(program, saved)
    saved.seek(0)
    torch.testing.assert_close(
        torch.export.load(saved).module()(X.repeat(3, 1, 1, 1)), twin(X.repeat(3, 1, 1, 1))
    )


def test_a_replaced_forward_keeps_its_layer_unfused():
    pair = networks(fuse=True)
    for network in pair:
        network[1][0].forward = lambda x, forward=network[1][0].forward: 2 * forward(x)
    torch.testing.assert_close(*(network(X) for network in pair))


def test_symbolic_trace_with_a_padding_mode():
    layer = convert(nn.Conv2d(3, 3, 3, padding=1, groups=3, padding_mode="reflect"))
    torch.testing.assert_close(torch.fx.symbolic_trace(nn.Sequential(layer))(X), layer(X))


@pytest.mark.parametrize("fuse", [False, True])
def test_the_onnx_exporter_meets_no_custom_operator(fuse):
    # The exporter itself needs onnxscript. This is its first step.
    with mock.patch.object(torch.onnx, "is_in_onnx_export", return_value=True):
        program = torch.export.export(networks(fuse=fuse)[0], (X,), strict=False)
    assert not [node for node in program.graph.nodes if "dwconv" in str(node.target)]
