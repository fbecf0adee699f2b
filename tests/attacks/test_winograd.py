import pytest
import torch

from hasi.attacks import winograd
from hasi.attacks.network import Network
from hasi.data.preprocess import Preprocessing
from hasi.model import ops
from hasi.model.floating import FloatExecutor
from tests.attacks.layers import conv, worst_error
from tests.float_graphs import chain, pictures

SAME = {"kernel": (3, 3), "pads": (1, 1)}


@pytest.fixture(autouse=True)
def few_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)


@pytest.mark.parametrize("block", [1, 20, winograd.BLOCK])
@pytest.mark.parametrize(("filters", "shape"), [(64, (64, 12, 12)), (67, (70, 13, 18)), (80, (65, 23, 15))])
def test_a_layer_gives_the_direct_outputs_and_gradients(monkeypatch, filters, shape, block):
    monkeypatch.setattr(winograd, "BLOCK", block)
    torch.manual_seed(0)
    op, x = conv(filters, shape[0], **SAME), torch.randn(3, *shape, requires_grad=True)
    direct, fast = FloatExecutor(chain(shape, only=op))(x), winograd.layer(op, (filters, *shape[1:]))(x)
    upstream = torch.randn_like(direct)
    assert worst_error(direct, fast) < 1e-5
    assert worst_error(*(torch.autograd.grad(output, x, upstream)[0] for output in (direct, fast))) < 1e-5


@pytest.mark.parametrize(
    "op",
    [
        conv(64, 64, (3, 3)),
        conv(64, 64, (3, 3), (2, 2), (1, 1)),
        conv(64, 64, (3, 3), pads=(1, 1), dilation=(2, 2)),
        conv(64, 64, (3, 5), pads=(1, 1)),
        conv(128, 64, **SAME, groups=2),
        conv(64, 3, **SAME),
        ops.Activation("relu"),
    ],
)
def test_other_layers_are_left_to_pytorch(op):
    assert winograd.layer(op, (64, 16, 16)) is None


def test_a_network_gives_the_same_logits_and_gradients_with_many_threads_or_few(monkeypatch):
    graph = chain(
        (3, 12, 12), first=conv(64, 3, **SAME), relu=ops.Activation("relu"), wide=conv(64, 64, **SAME)
    )
    images, results = (torch.tensor(pictures(2)) / 255).requires_grad_(), []
    for threads in (64, 1):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        logits = Network(graph, Preprocessing(graph.input_shape))(images)
        results.append((logits.detach(), *torch.autograd.grad(logits[:, ::7].sum(), images)))
    assert 0 < max(map(worst_error, *results)) < 1e-5  # not 0, since the arithmetic differs
