import numpy as np
import pytest
import torch

from hasi.data.preprocess import Preprocessing
from hasi.model import integer
from hasi.model.int8.host import dequantise_output, quantise_input
from hasi.model.quantise.fitting import fit_quantisation
from hasi.model.quantise.lowering import quantise
from hasi.model.quantise.ranges import measure_ranges
from hasi.model.trainable import TorchModel
from hasi.scan.dequantise import differentiable, exact_predictions
from tests import blocks
from tests.scan.graphs import inputs, residual

GRAPHS = {"residual": residual()} | blocks.BLOCKS


def both_forms(graph):
    preprocessing, pictures = (
        Preprocessing(graph.input_shape, mean=(0.4,)),
        (inputs(graph) * 255).round() / 255,
    )
    # Ranges from dimmer pictures, so that these saturate.
    return quantise(graph, measure_ranges(graph, 0.7 * (pictures - 0.4).numpy())), preprocessing, pictures


@pytest.mark.parametrize("name", GRAPHS)
def test_it_gives_the_integer_executors_logits_and_not_the_float_models(name):
    model, preprocessing, pictures = both_forms(GRAPHS[name])
    outputs = (integer.execute(model, quantise_input(model, x)) for x in (pictures - 0.4).numpy())
    exact = torch.from_numpy(np.stack([dequantise_output(model, output) for output in outputs]))
    int8, floating = differentiable(model, preprocessing), TorchModel(GRAPHS[name], preprocessing)
    assert (int8(pictures) - exact).abs().mean() < 0.1 * (floating(pictures) - exact).abs().mean()
    assert torch.equal(exact_predictions(model, preprocessing, pictures), exact.argmax(1))


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("mean", [0.0, 0.4])
def test_it_follows_scales_that_differ_by_channel(name, mean):
    graph = GRAPHS[name]
    pictures = (inputs(graph, 40) * 255).round() / 255
    given = list((pictures - mean).numpy())
    choice = fit_quantisation(graph, given, (-mean, 1 - mean))
    model = quantise(graph, choice.ranges, choice.refinement)
    exact = np.stack(
        [dequantise_output(model, integer.execute(model, quantise_input(model, x))) for x in given]
    )
    found = differentiable(model, Preprocessing(graph.input_shape, mean=(mean,)))(pictures).numpy()
    assert np.abs(found - exact).mean() < 0.05 * exact.std(0).mean()


@pytest.mark.parametrize("name", GRAPHS)
def test_its_gradient_passes_the_rounding(name):
    model, preprocessing, pictures = both_forms(GRAPHS[name])
    pictures = (0.4 + 0.6 * (pictures - 0.4)).requires_grad_()
    int8, floating = (
        torch.autograd.grad(form(pictures)[:, 0].sum(), pictures)[0].flatten()
        for form in (differentiable(model, preprocessing), TorchModel(GRAPHS[name], preprocessing))
    )
    assert torch.cosine_similarity(int8, floating, 0) > 0.8
    assert float(int8.norm() / floating.norm()) == pytest.approx(1, abs=0.2)
