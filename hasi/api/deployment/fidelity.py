"""How close int8 comes to float, for a model whose outputs are not classes."""

import numpy as np
import torch

from hasi.api.models import Model
from hasi.data.dataset import ImageSet
from hasi.model.floating import FloatExecutor
from hasi.model.quantise.fitting import spread
from hasi.model.quantise.lowering import accelerated_part
from hasi.model.torch_modes import own_modes
from hasi.passes import Backend, run_one
from hasi.progress import Progress

MAX_IMAGES = 64


@own_modes()
def variance_kept(model: Model, backend: Backend, images: ImageSet, progress: Progress) -> float:
    """Returns the share of the float output's variance that is left after subtracting int8's error."""
    executor, chosen = FloatExecutor(accelerated_part(model.graph)), spread(len(images), MAX_IMAGES)
    errors, means, variances = [], [], []
    for done, index in enumerate(chosen):
        progress("Comparing int8 with float", done, len(chosen))
        pixels = model.preprocessing.fit(images.samples[index].read())
        exact = (
            executor(torch.from_numpy(model.preprocessing.normalise(pixels))[None])
            .numpy()
            .ravel()
            .astype(float)
        )
        errors.append(np.mean((run_one(backend, pixels).outputs - exact) ** 2))
        means.append(exact.mean())
        variances.append(exact.var())
    variance = np.mean(variances) + np.var(means) or np.mean(np.square(means)) or 1
    return max(0.0, float(1 - np.mean(errors) / variance))
