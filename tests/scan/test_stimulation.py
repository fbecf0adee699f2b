from dataclasses import replace

import pytest
import torch

from hasi.data.preprocess import Preprocessing
from hasi.model.trainable import TorchModel
from hasi.scan.classifier import Classifier
from hasi.scan.job import Job
from hasi.scan.pictures import Pictures
from hasi.scan.stimulation import LEVELS, Candidate, affordable_layers, find_candidates, lifts, shortlist
from tests.scan.graphs import inputs, residual


def test_resumed_batches_equal_whole_passes_with_only_the_masked_values_set():
    graph = residual()
    classifier, pixels = Classifier(TorchModel(graph, Preprocessing(graph.input_shape))), inputs(graph, 3)
    classifier.batch_size = 7
    mask = torch.rand(5, 4, 4, generator=torch.Generator().manual_seed(0)) < 0.3
    mask[1] = False
    channels, lift = lifts(classifier, pixels, "branch", mask)
    assert channels.tolist() == [0, 2, 3, 4]
    branch, logits = classifier.trace(pixels, ["branch"])[1]["branch"], []
    for level in LEVELS:
        forced = branch.clone()
        forced[:, 4][:, mask[4]] = level * branch.max()
        logits.append(classifier.resume({"input": pixels, "branch": forced}))
    torch.testing.assert_close(lift[3], torch.stack(logits).amax(0) - logits[0])


@pytest.mark.parametrize("clustered", [False, True])
def test_a_neuron_wired_to_one_label_ranks_first(clustered):
    graph = residual()
    graph.nodes[-2].op.weight[2, 8] = 40
    graph = replace(graph, nodes=graph.nodes[:-1])
    pictures = Pictures(inputs(graph), torch.arange(12) % 6, torch.arange(12) % 6)
    job = Job(
        Classifier(TorchModel(graph, Preprocessing(graph.input_shape))),
        pictures,
        pictures,
        0,
        clustering_rate=1.0,
    )
    best = next(c for c in find_candidates(job, 20, clustered) if c.layer == "hidden")
    assert (best.index, best.label) == (8, 2)
    assert (job.seconds["cluster"] > 0) == clustered


def test_a_work_limit_drops_the_first_layers():
    classifier = Classifier(TorchModel(residual(), Preprocessing((3, 8, 8))))
    last_two = 50 * (9 * 54 + 4 * (576 + 54))
    assert affordable_layers(classifier, last_two) == ["mix", "hidden"]
    assert affordable_layers(classifier, last_two - 1) == ["hidden"]


def test_every_layer_is_heard_before_one_has_a_fourth_candidate():
    candidates = [Candidate("loud", index, 0, 100 - index) for index in range(5)] + [
        Candidate("quiet", 9, 0, 1)
    ]
    assert [candidate.index for candidate in shortlist(candidates, 5)] == [0, 1, 2, 9, 3]
