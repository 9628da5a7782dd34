"""`enabled`, and `convert` on the modules that subclass a layer or call the function themselves."""

import copy
import inspect
import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

torch = pytest.importorskip("torch")
ours = pytest.importorskip("dwconv.torch")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
watching = pytest.importorskip("tests.pytorch.watching")
nn, functional, parametrize = torch.nn, torch.nn.functional, torch.nn.utils.parametrize
pytestmark = [pytest.mark.cpu, pytest.mark.filterwarnings("error:convert changed nothing")]
X = torch.linspace(-2, 2, 2 * 4 * 9).reshape(2, 4, 9).sin()
WEIGHT = torch.linspace(-1, 1, 12).reshape(4, 1, 3)


def depthwise():
    return functional.conv1d(X, weight=WEIGHT, groups=4)


def test_enabled_nests_and_ends_at_an_exception(calls):
    expected = depthwise()
    with ours.enabled():
        with pytest.raises(RuntimeError, match="stride"), ours.enabled():  # noqa: PT012
            torch.testing.assert_close(depthwise(), expected)
            torch.conv1d(X, WEIGHT, None, 0, 0, 1, 4)
        torch.testing.assert_close(depthwise(), expected)
    depthwise()
    assert len(calls) == 2


def test_enabled_leaves_other_calls_and_threads_alone(calls):
    dense = nn.Conv1d(4, 4, 3)
    expected = dense(X)
    with ours.enabled(), ThreadPoolExecutor(1) as thread:
        assert torch.equal(dense(X), expected)
        thread.submit(depthwise).result()
    assert not calls


def test_enabled_decorates_a_function(calls):
    decorated = ours.enabled()(depthwise)
    for _ in range(2):
        torch.testing.assert_close(decorated(), depthwise())
    assert len(calls) == 2


@pytest.mark.parametrize(("filters", "count"), [(4, 1), (5, 0)])
def test_a_dense_first_layer_on_one_channel_stays_with_pytorch(calls, filters, count):
    layer = nn.Conv1d(1, filters, 3)
    expected = layer(X[:, :1])
    with ours.enabled():
        torch.testing.assert_close(layer(X[:, :1]), expected)
    assert len(calls) == count


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_may_be_recomputed_outside_enabled(is_reentrant):
    layer, x = nn.Conv1d(4, 4, 3, groups=4), X.clone().requires_grad_()
    with ours.enabled():
        y = checkpoint(lambda x: layer(x).sin(), x, use_reentrant=is_reentrant)
    y.sum().backward()
    torch.testing.assert_close(x.grad, torch.autograd.grad(layer(x).sin().sum(), x)[0])


class Preset(nn.Conv1d):
    def __init__(self):
        super().__init__(4, 4, 3, groups=4)


class Standardized(Preset):
    def forward(self, x):
        return functional.conv1d(x, self.weight - self.weight.mean(-1, True), self.bias, groups=4)


class Doubled(Preset):
    def _conv_forward(self, x, weight, bias):
        return 2 * super()._conv_forward(x, weight, bias)


def causal(layer, x):
    return functional.conv1d(x, layer.weight, layer.bias, padding=2, groups=4)[..., : x.shape[-1]]


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = Preset()

    def forward(self, x, scale=2.0):
        return scale * causal(self.conv, x)


class Listed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Preset()])

    def forward(self, x):
        return causal(self.layers[0], x)


class Blur(nn.Module):
    def __init__(self):
        super().__init__()
        self.filters = nn.Parameter(torch.randn(4, 1, 3))

    def forward(self, x):
        return functional.conv1d(x, self.filters, groups=4)


def weight_normed():
    return nn.utils.parametrizations.weight_norm(Preset())


def weight_normed_by_a_hook():
    with pytest.warns(FutureWarning):
        return nn.utils.weight_norm(Preset())


def upsampling():
    return nn.ConvTranspose1d(4, 4, 3, stride=2, groups=4)


def volume():
    return nn.Sequential(nn.Unflatten(2, (1, 3, 3)), nn.Conv3d(4, 4, 3, padding=1, groups=4))


CLASSES = [Preset, Standardized, Doubled, Mixer, Listed, Blur, upsampling, volume]


def step(module, function=None):
    y = (module if function is None else function)(x := X.clone().requires_grad_())
    return [y, *torch.autograd.grad(y.square().sum(), [x, *module.parameters()])]


@pytest.mark.parametrize("make", [*CLASSES, weight_normed, weight_normed_by_a_hook])
def test_convert_changes_what_runs_and_revert_changes_it_back(make):
    module = make()
    expected, keys = step(module), list(module.state_dict())
    classes = [parametrize.type_before_parametrizations(each) for each in module.modules()]
    with watching.pytorchs_operators() as ran:
        torch.testing.assert_close(step(ours.convert(module, fuse=True)), expected)
    assert not ran
    assert list(module.state_dict()) == keys
    with watching.pytorchs_operators() as ran:
        assert ours.revert(module) is module
        torch.testing.assert_close(step(module), expected)
    assert ran == ["depthwise"] * 2
    assert [parametrize.type_before_parametrizations(each) for each in module.modules()] == classes


@pytest.mark.parametrize("make", CLASSES)
def test_copies_pickles_and_exports_stay_converted(make):
    expected = (module := make())(X)
    ours.convert(module)
    exported = [torch.export.export(module, (X,), strict=strict).module() for strict in (False, True)]
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module)), *exported):
        with watching.pytorchs_operators() as ran:
            torch.testing.assert_close(twin(X), expected)
        assert not ran


@pytest.mark.parametrize("make", [Standardized, Mixer, weight_normed, upsampling, volume])
def test_compile_in_one_graph(make):
    expected = step(module := make())
    compiled = torch.compile(ours.convert(module), fullgraph=True, backend="aot_eager")
    with watching.pytorchs_operators() as ran:
        torch.testing.assert_close(step(module, compiled), expected)
    assert not ran


def test_compile_inside_enabled(calls):
    expected = step(module := Blur())
    with ours.enabled():
        compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(step(module, compiled), expected)
    assert len(calls) == 1


def test_a_redirected_module_keeps_its_name_and_signature(caplog):
    with caplog.at_level(logging.INFO, "dwconv.torch"):
        module = ours.convert(Mixer())
    assert "redirected '': Mixer may use the weights of 'conv'" in caplog.text
    assert str(type(module)) == str(Mixer)
    assert inspect.signature(module.forward) == inspect.signature(Mixer().forward)
    torch.testing.assert_close(torch.fx.symbolic_trace(module)(X), module(X))


def test_a_module_that_only_calls_its_layer_keeps_its_class():
    class Caller(Mixer):
        def forward(self, x):
            return self.conv(x) + 1

    assert type(ours.convert(Caller())) is Caller


def test_a_forward_that_is_replaced_on_the_class_later_runs(monkeypatch):
    module = ours.convert(Mixer())
    monkeypatch.setattr(Mixer, "forward", lambda self, x: -causal(self.conv, x))
    with watching.pytorchs_operators() as ran:
        y = module(X)
    torch.testing.assert_close(y, -causal(module.conv, X))
    assert not ran


def test_a_class_is_not_told_of_its_converted_subclass():
    class Registered(Mixer):
        def __init_subclass__(cls, *, key):
            pass

    assert type(ours.convert(Registered())).__bases__[-1] is Registered


def test_a_forward_on_the_instance_is_reported(caplog):
    module = Mixer()
    module.forward = module.forward
    with caplog.at_level(logging.INFO, "dwconv.torch"):
        ours.convert(module)
    assert caplog.messages[0].startswith("skipped '': Mixer may use")


@pytest.mark.parametrize("converts_first", [False, True])
def test_a_parametrization_can_be_removed_and_a_copy_is_not_converted(calls, converts_first):
    layer = nn.utils.parametrizations.weight_norm(ours.convert(Preset()) if converts_first else Preset())
    expected = ours.revert(copy.deepcopy(layer))
    parametrize.remove_parametrizations(ours.convert(ours.revert(layer)), "weight")
    torch.testing.assert_close(layer(X), causal(layer, X)[..., 2:])
    assert len(calls) == 1
    assert type(expected).__bases__ == (Preset,)
