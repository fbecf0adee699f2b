"""Pretrained ImageNet networks, built straight from timm's safetensors files."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hasi.data.preprocess import Preprocessing
from hasi.errors import InputError
from hasi.model.graph import Graph
from hasi.model.weights import fetch_weights
from hasi.model.zoo import classic, mobile
from hasi.model.zoo.builder import Builder
from hasi.progress import Progress, no_progress

CLASSES = 1000
CLASS_NAMES = Path(__file__).parents[1] / "assets" / "imagenet_classes.txt"
PREPROCESSING = Preprocessing(
    (3, 224, 224), mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225), resize=256
)


@dataclass(frozen=True)
class ZooEntry:
    repository: str  # on huggingface.co
    revision: str  # the commit whose weights the built-in profile was made for
    build: Callable[[Builder], None]


NETWORKS = {
    "vgg16": ZooEntry("timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f", classic.vgg16),
    "resnet50": ZooEntry(
        "timm/resnet50.tv_in1k",
        "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
        partial(classic.resnet, depths=(3, 4, 6, 3), bottleneck=True),
    ),
    "resnet18": ZooEntry(
        "timm/resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        partial(classic.resnet, depths=(2, 2, 2, 2), bottleneck=False),
    ),
    "mobilenetv2": ZooEntry(
        "timm/mobilenetv2_100.ra_in1k", "5afa12513b048c79b9147a5d210e9bdc50035481", mobile.MOBILENET_V2.build
    ),
    "mobilenetv3-small": ZooEntry(
        "timm/mobilenetv3_small_100.lamb_in1k",
        "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
        mobile.MOBILENET_V3_SMALL.build,
    ),
    "mobilenetv3-large": ZooEntry(
        "timm/mobilenetv3_large_100.ra_in1k",
        "96f46a1c52932f27492dff66c72378eb99b443a7",
        mobile.MOBILENET_V3_LARGE.build,
    ),
    "efficientnet-b0": ZooEntry(
        "timm/efficientnet_b0.ra_in1k",
        "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
        mobile.EFFICIENTNET_B0.build,
    ),
}


def load(name: str, weights: Path | None = None, progress: Progress = no_progress) -> Graph:
    """Builds a network. `weights` has timm's tensor names, and any number of classes."""
    network = NETWORKS[name]
    net = Builder(
        name, PREPROCESSING.shape, weights or fetch_weights(network.repository, network.revision, progress)
    )
    network.build(net)
    if net.tensors:
        raise InputError(f"{net.mismatch}: it has an extra tensor {min(net.tensors)!r}")
    return net.build()
