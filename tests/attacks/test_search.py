import numpy as np
import pytest
import torch

from hasi.attacks.aware import Aware
from hasi.attacks.minimal import Minimal
from hasi.attacks.norms import ChangedPixels, ElasticNet, LargestChange
from hasi.attacks.search import search
from hasi.attacks.surrogate import channels_first, surrogate
from hasi.data.preprocess import Preprocessing
from hasi.model import ops
from hasi.model.floating import FloatExecutor
from tests.float_graphs import chain, pictures, small_resnet

# A linear model, whose smallest perturbations are known. Class 1 starts GAP behind on a grey picture.
SHAPE, GAP, K = (3, 12, 12), 18.0, 2.0
WEIGHT = np.random.default_rng(0).laplace(size=SHAPE).astype(np.float32)
GREY = np.full((1, 12, 12, 3), 128, np.uint8)
LINEAR = ops.Linear(
    np.stack([0 * WEIGHT.ravel(), WEIGHT.ravel()]), np.float32([GAP + WEIGHT.sum() * 128 / 255, 0])
)
NETWORK = surrogate(chain(SHAPE, flatten=ops.Flatten(), fc=LINEAR), Preprocessing(SHAPE))


def attacked(strategy, k=K, deployed_gap=0.0):
    def deployed(pixels):
        return NETWORK(channels_first(torch.tensor(pixels)[None] / 255))[0].numpy() + np.array(
            [deployed_gap, 0]
        )

    return search(NETWORK, deployed, strategy, GREY, [1], k, 100)[0]


def change(example):
    return example.pixels / 255 - GREY[0] / 255


def test_each_norm_comes_close_to_its_optimum():
    examples = [attacked(Minimal(norm)) for norm in (ElasticNet(), LargestChange(), ChangedPixels())]
    assert min(example.float_margin for example in examples) >= K
    l2, linf, l0 = map(change, examples)
    assert np.linalg.norm(l2) <= 1.05 * (GAP + K) / np.linalg.norm(WEIGHT)
    assert round(abs(linf).max() * 255) <= np.ceil((GAP + K) / abs(WEIGHT).sum() * 255)
    gains = np.sort(abs(WEIGHT).sum(axis=0).ravel())[::-1] / 2
    assert l0.any(axis=2).sum() <= np.searchsorted(gains.cumsum(), GAP + K) + 2


def test_the_elastic_net_trades_l2_for_l1():
    plain, sparse = (change(attacked(Minimal(ElasticNet(beta)))) for beta in (0, 0.2))
    assert abs(sparse).sum() < 0.85 * abs(plain).sum()
    assert np.linalg.norm(sparse) > np.linalg.norm(plain)


def test_the_search_goes_on_until_the_deployed_model_is_fooled_too():
    example = attacked(Minimal(ElasticNet()), k=0, deployed_gap=5)
    assert 0 < example.int8_margin == pytest.approx(example.float_margin - 5, abs=1e-4)
    assert example.int8_margin < 2
    assert attacked(Minimal(ElasticNet()), k=0, deployed_gap=1e4) is None


def test_an_unreachable_confidence_gives_the_nearest_example():
    assert K < attacked(Minimal(ElasticNet()), k=1e4).float_margin < 1e4


def test_a_larger_beta_draws_the_logits_to_the_guide():
    guide = NETWORK(channels_first(torch.tensor(GREY) / 255)) + torch.tensor([0, GAP + 12])
    weak, strong = (attacked(Aware(guide, beta)).float_margin for beta in (1e-4, 1))
    assert (weak, strong) == pytest.approx((K, 12), abs=1.5)


def test_an_example_that_looked_safe_is_still_checked():
    def deployed(pixels):
        logits = NETWORK(channels_first(torch.tensor(pixels)[None] / 255))[0].numpy()
        asked.append(pixels)
        return logits if len(asked) == 1 else -logits

    asked = []
    example = search(NETWORK, deployed, Minimal(ElasticNet()), GREY, [1], 10, 100)[0]
    assert len(asked) > 1
    assert (example.pixels == asked[0]).all()


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.1)])
def test_the_network_applies_the_models_preprocessing(precision, tolerance):
    graph, pixels = small_resnet(), pictures(3)
    preprocessing = Preprocessing(SHAPE, 200, (0.1, 0.5, 0.9), (0.5, 1, 2), bgr=True)
    expected = FloatExecutor(graph)(torch.from_numpy(preprocessing.normalise(pixels)))
    found = surrogate(graph, preprocessing, precision=precision)(channels_first(torch.tensor(pixels) / 255))
    assert torch.allclose(found, expected, atol=tolerance)
