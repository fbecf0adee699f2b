from pathlib import Path

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file

from hasi.cache import cache_folder
from hasi.errors import InputError
from hasi.model import zoo
from hasi.model.weights import fetch_weights


@pytest.fixture(scope="module")
def resnet18_file():
    return fetch_weights(zoo.NETWORKS["resnet18"].repository, zoo.NETWORKS["resnet18"].revision)


@pytest.fixture
def offline(monkeypatch):
    def fail(*arguments, **options):
        raise ConnectionError("no route to host")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)


def test_cached_weights_need_no_network(resnet18_file, offline):
    graph = zoo.load("resnet18")
    assert graph.shapes[graph.output] == (1000,)


def test_a_failed_download_says_what_to_do(offline, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *arguments, **options: None)
    with pytest.raises(InputError, match=r"(?s)timm/vgg16.*no route to host.*--weights FILE"):
        zoo.load("vgg16")


def test_local_weights_may_be_fine_tuned_and_in_half_precision(resnet18_file, tmp_path):
    tensors = load_file(resnet18_file) | {"fc.weight": torch.ones(7, 512), "fc.bias": torch.ones(7)}
    save_file({name: tensor.bfloat16() for name, tensor in tensors.items()}, tmp_path / "own.safetensors")
    assert zoo.load("resnet18", tmp_path / "own.safetensors").shapes["fc"] == (7,)


def test_another_networks_weights_are_refused(resnet18_file, tmp_path):
    with pytest.raises(InputError, match="does not hold resnet50 weights"):
        zoo.load("resnet50", resnet18_file)
    save_file(load_file(resnet18_file) | {"layer1.2.conv1.weight": torch.ones(1)}, tmp_path / "deeper")
    with pytest.raises(InputError, match=r"extra tensor 'layer1\.2"):
        zoo.load("resnet18", tmp_path / "deeper")


def test_transposed_weights_are_refused(resnet18_file, tmp_path):
    tensors = load_file(resnet18_file)
    save_file(tensors | {"fc.weight": tensors["fc.weight"].T.contiguous()}, tmp_path / "transposed")
    with pytest.raises(InputError, match=r"'fc\.weight' has shape \(512, 1000\)"):
        zoo.load("resnet18", tmp_path / "transposed")


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mapped files")
def test_cached_weights_are_mapped_and_not_copied(resnet18_file):
    weight = zoo.load("resnet18").nodes[-1].op.weight
    lines = Path("/proc/self/maps").read_text().splitlines()
    spans = [line.split()[0].split("-") for line in lines if line.endswith(str(resnet18_file.resolve()))]
    assert any(int(start, 16) <= weight.ctypes.data < int(end, 16) for start, end in spans)


def test_a_download_names_its_revision_and_reports_progress_without_printing(
    resnet18_file, monkeypatch, capfd
):
    def download(repository, name, revision, cache_dir, tqdm_class):
        with tqdm_class(total=10) as bar:
            bar.update(4)
        asked.append(revision)
        return resnet18_file

    asked, reports = [], []
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *arguments, **options: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    zoo.load("resnet18", progress=lambda stage, *counts: reports.append(counts))
    assert (asked, reports) == ([resnet18_file.parent.name], [(4, 10)])
    assert capfd.readouterr() == ("", "")


def test_a_download_goes_to_our_own_cache_if_the_hubs_is_not_writable(resnet18_file, monkeypatch, tmp_path):
    def download(repository, name, cache_dir, **options):
        folders.append(cache_dir)
        return resnet18_file

    folders = []
    (tmp_path / "file").touch()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "file" / "hub"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    zoo.load("resnet18")
    assert folders == [cache_folder() / "hub"]
