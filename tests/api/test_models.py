import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from hasi.api.models import load_model
from hasi.errors import InputError
from hasi.model import ops
from hasi.model.floating import FloatExecutor
from hasi.model.onnx_export import save_onnx
from tests.float_graphs import small_resnet
from tests.model.torch_modules import MODULES, SHAPE, Functional, Mobile, images, seeded


def agrees(model, module):
    batch = images(3)
    torch.testing.assert_close(FloatExecutor(model.graph)(batch), module(batch), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", MODULES)
def test_a_module_in_training_mode_loads_for_inference_and_is_left_alone(kind):
    module = seeded(kind)
    next(module.children()).eval()
    state, modes, random = (
        copy.deepcopy(module.state_dict()),
        [m.training for m in module.modules()],
        torch.get_rng_state(),
    )
    model = load_model(module, input_shape=SHAPE)
    assert [part.training for part in module.modules()] == modes
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random)
    assert (model.graph.name, model.preprocessing.shape, len(model.labels)) == (kind.__name__, SHAPE, 5)
    agrees(model, module.eval())


def test_a_modules_activations_arrive_whole():
    nodes = load_model(seeded(Mobile), input_shape=SHAPE).graph.nodes
    assert [node.op.kind for node in nodes if isinstance(node.op, ops.Activation)] == [
        *("hard_swish", "silu", "clip", "gelu", "hard_sigmoid")
    ]
    assert not any(isinstance(node.op, ops.Pad | ops.SelectChannels) for node in nodes)


def test_a_pruned_module_keeps_its_zeros():
    module = seeded(Functional).eval()
    prune.l1_unstructured(module.conv, "weight", 0.75)
    parametrizations.weight_norm(module.fc)
    model = load_model(nn.DataParallel(module), input_shape=SHAPE)
    assert np.mean(model.graph.nodes[0].op.weight == 0) == 0.75
    agrees(model, module)


def test_a_compiled_module_loads():
    module = seeded(Functional).eval()
    agrees(load_model(torch.compile(module, backend="eager"), input_shape=SHAPE), module)


def test_a_half_precision_module_stays_so():
    module = seeded(Functional).eval().half()
    model = load_model(module, input_shape=SHAPE)
    assert module.fc.weight.dtype == torch.float16
    agrees(model, module.float())


class Wrapped(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.conv, self.function, self.calls = nn.Conv2d(3, 2, 1), function, 0

    def forward(self, x):
        self.calls += 1
        return self.function(self.conv(x), self.calls)


def test_a_module_may_return_several_tensors_and_end_in_a_tail():
    model = load_model(Wrapped(lambda x, _: {"map": x, "same": x, "wave": x.cos()}), input_shape=SHAPE)
    assert (model.scores, [kind for _, kind in model.graph.tail.ops]) == (None, ["cos"])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, _: -x if x.sum() > 1e6 else x, "not one fixed graph"),
        (lambda x, _: x / x.max().item(), "not one fixed graph"),
        (lambda x, _: torch.from_numpy(x.numpy()) + x, "not one fixed graph"),
        (lambda x, calls: x * calls, "other outputs than its trace"),
        (lambda x, _: nn.functional.dropout(x), "training mode"),
        (lambda x, _: nn.functional.avg_pool2d(x.cos(), 2), "of type 'Cos'"),
        (lambda x, _: (x, [x]), "returns a tuple"),
        (lambda x, _: x.view(-1, 999), r"Wrapped with input shape \(3, 16, 20\): shape"),
    ],
)
def test_modules_that_are_not_one_supported_graph_are_refused(function, message):
    with pytest.raises(InputError, match=message):
        load_model(Wrapped(function), input_shape=SHAPE)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (nn.ReLU(), {}, "needs input_shape"),
        (nn.ReLU(), {"input_shape": (16, 20)}, "channels, height and width"),
        (nn.ReLU(), {"input_shape": (16, 20, 3)}, r"takes shape \(3, 16, 20\)"),
        (nn.ReLU(), {"input_shape": (3, 10**6, 10**6)}, "past the limit"),
        (nn.Linear(2, 2).state_dict(), {}, "not OrderedDict"),
        (small_resnet(), {"input_shape": SHAPE}, r"takes shape \(3, 12, 12\)"),
        (small_resnet(), {"weights": "own.safetensors"}, "goes with a zoo network"),
        ("alexnet.CSV", {}, "a topology has no weights.*timing commands"),
        ("model.pth", {}, "torch.onnx.export"),
        ("vgg19", {}, "unknown model 'vgg19': name vgg16"),
        ("gone.onnx", {}, "there is no model file"),
    ],
)
def test_other_sources_are_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        load_model(source, **options)


@pytest.mark.parametrize("kind", [str, Path])
def test_strings_and_paths_are_alike(kind, tmp_path):
    save_onnx(small_resnet(), tmp_path / "net.ONNX")
    (tmp_path / "names.txt").write_text("\n".join("abcdefghij"))
    assert load_model(kind(tmp_path / "net.ONNX"), labels=kind(tmp_path / "names.txt")).labels[2] == "c"
    assert load_model(kind("resnet18")).in_zoo


def test_the_zoo_does_not_import_onnx():
    script = "import sys, hasi.api.models as m; m.load_model('resnet18'); sys.exit('onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
