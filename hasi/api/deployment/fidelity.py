"""How close int8 comes to float, for a model whose outputs are not classes."""

from math import prod

import numpy as np
import torch

from hasi.api.models import Model
from hasi.data.dataset import ImageSet
from hasi.model import ops
from hasi.model.floating import FloatExecutor
from hasi.model.quantise.fitting import spread
from hasi.model.quantise.lowering import accelerated_part
from hasi.model.torch_modes import own_modes
from hasi.passes import Backend, run_one
from hasi.progress import Progress

MAX_IMAGES = 64


@own_modes()
def variance_kept(model: Model, backend: Backend, images: ImageSet, progress: Progress) -> float:
    """Returns the share of the float model's variance that int8 keeps, in the result where that is least."""
    part, chosen = accelerated_part(model.graph), spread(len(images), MAX_IMAGES)
    executor, last = FloatExecutor(part), part.nodes[-1]
    sizes = [prod(part.shapes[name]) for name in (last.inputs if last.op == ops.Collect() else [last.name])]
    starts, moments = np.cumsum(sizes)[:-1], []
    for done, index in enumerate(chosen):
        progress("Comparing int8 with float", done, len(chosen))
        pixels = model.preprocessing.fit(images.samples[index].read())
        exact = (
            executor(torch.from_numpy(model.preprocessing.normalise(pixels))[None]).double().numpy().ravel()
        )
        pairs = zip(
            np.split(exact, starts), np.split(run_one(backend, pixels).outputs - exact, starts), strict=True
        )
        moments.append([(np.mean(error**2), values.mean(), values.var()) for values, error in pairs])
    errors, means, variances = np.transpose(moments)  # each is (results, images)
    total = variances.mean(1) + means.var(1)
    total = np.where(total > 0, total, np.maximum(means[:, 0] ** 2, 1e-30))  # a constant has no variance
    return max(0.0, float(1 - (errors.mean(1) / total).max()))
