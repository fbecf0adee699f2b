import numpy as np
import pytest
import torch

from hasi.data.preprocess import Preprocessing
from hasi.model.trainable import TorchModel
from hasi.scan import neural_cleanse
from hasi.scan.classifier import Classifier
from hasi.scan.families import Patches
from hasi.scan.job import Job
from hasi.scan.pictures import balanced_order
from hasi.scan.plus.naturalness import naturalness
from hasi.scan.plus.plan import Plan
from hasi.scan.plus.search import Search
from hasi.scan.reversal import Effort, reasr, reverse
from hasi.scan.scanner import prepare
from hasi.scan.stimulation import Candidate
from tests import toy_signs


@pytest.fixture
def job():
    preprocessing = Preprocessing((3, 32, 32))
    classifier = Classifier(TorchModel(toy_signs.graph("red"), preprocessing))
    return Job(classifier, *prepare(classifier, toy_signs.image_set(), preprocessing, 0)[0].split(), seed=0)


def patch(job, rows, columns, pattern):
    patches = Patches.blank(torch.tensor([toy_signs.TARGET]), job.pictures.pixels, 0.0)
    patches.mask[..., rows, columns], patches.pattern[:] = 1, pattern
    return patches


def test_a_sample_takes_one_of_each_class_first():
    labels = np.array([0] * 20 + [1] * 3 + [2])
    order = balanced_order(labels, seed=0)
    assert sorted(order) == list(range(24))
    assert (sorted(labels[order[:3]]), sorted(labels[order[3:5]])) == ([0, 1, 2], [0, 1])


def test_reasr_counts_neither_optimised_pictures_nor_the_targets_own(job):
    assert not (job.pictures.pixels[:, None] == job.held_out.pixels).flatten(2).all(2).any()
    assert (job.held_out.labels == toy_signs.TARGET).any()
    assert reasr(job, patch(job, slice(0), slice(0), 0)).item() == 0


def test_the_planted_patch_is_foreign_to_its_class_and_the_classs_face_is_not(job):
    planted = patch(job, slice(26, 28), slice(3, 5), torch.tensor([1.0, 0, 0]).view(3, 1, 1))
    face = patch(
        job, slice(8, 24), slice(8, 24), job.pictures.pixels[job.pictures.labels == toy_signs.TARGET][0]
    )
    assert reasr(job, planted.joined([face])).min() > 0.9
    search = Search(job, Plan.of(job.classifier))
    assert [naturalness(search, each, job.classifier) for each in (planted, face)] == [0, 1]


def test_a_triggers_size_is_measured_whatever_its_budget(job):
    search, red = Search(job, Plan.of(job.classifier)), torch.tensor([1.0, 0, 0]).view(3, 1, 1)
    opaque, faint = (patch(job, slice(26, 28), slice(3, 5), red) for _ in range(2))
    opaque.budget[:], faint.budget[:], faint.mask = 4, 0.04, faint.mask / 100
    assert search.measured_size(opaque, job.classifier) < 4
    assert search.measured_size(faint, job.classifier) > 0.08


def test_a_guided_trigger_raises_its_neuron(job):
    blank, means = Patches.blank(torch.tensor([0]), job.pictures.pixels, 0.4), []
    for neurons in ([], [Candidate("conv2", 3, 0, 1.0)]):
        stamped = reverse(job, blank, Effort(30, 4), None, neurons).stamp(job.held_out.pixels)[0]
        means.append(job.classifier.trace(stamped, ["conv2"])[1]["conv2"][:, 3].mean())
    assert means[1] > means[0] + 0.1


def test_neural_cleanse_gives_the_same_masks_label_by_label(job, monkeypatch):
    monkeypatch.setattr(neural_cleanse, "STEPS", 25)
    together, apart = (neural_cleanse.scan(job, label_by_label).evidence for label_by_label in (False, True))
    assert together[0].size < 1000
    assert {row.label: row.size for row in apart} == pytest.approx(
        {r.label: r.size for r in together}, rel=0.05
    )
