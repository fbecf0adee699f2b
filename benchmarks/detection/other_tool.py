"""Examples from another implementation, Foolbox, at about 100 gradients each."""

from pathlib import Path

import foolbox
import numpy as np
import torch

from hasi.attacks.folder import png
from hasi.data.dataset import ImageSet
from hasi.files import write_folder
from hasi.model.trainable import TorchModel
from hasi.passes import run_one
from scheduler.software import SoftwareBackend

BATCH = 8
# Each is the attack, its bound, and whether it aims at the next class. One constant is all that CW and EAD
# have the budget for, so it is large enough to succeed. With its default L1 weight, 0.01, and a constant of
# 1, EAD finds no example on ImageNet.
ATTACKS = {
    "foolbox cw-l2 next k=5": (foolbox.attacks.L2CarliniWagnerAttack(1, 100, 0.01, 5, 1.0), None, True),
    "foolbox ead next k=5": (foolbox.attacks.EADAttack(1, 100, 0.01, 5, 3.0, 1e-3), None, True),
    "foolbox pgd untargeted linf=2": (foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=10), 2 / 255, False),
    "foolbox fgsm untargeted linf=8": (foolbox.attacks.FGSM(), 8 / 255, False),
}


def make_examples(network: TorchModel, deployed: SoftwareBackend, images: ImageSet, work: Path) -> list[Path]:
    """Each example is labelled with the int8 model's class for its source, so a failed one is left out."""
    model = foolbox.PyTorchModel(network.eval(), bounds=(0, 1), device="cpu")
    sources = images.pixels(deployed.deployment.preprocessing)
    logits = np.array([run_one(deployed, pixels).logits for pixels in sources])
    predictions = logits.argmax(1)
    logits[range(len(sources)), predictions] = logits[range(len(sources)), images.labels] = -np.inf
    parts = (np.moveaxis(sources, 3, 1) / np.float32(255), predictions, logits.argmax(1))
    batches = list(zip(*(torch.tensor(part).split(BATCH) for part in parts), strict=True))
    folders = [work / f"{name} {len(sources)}".replace(" ", "_") for name in ATTACKS]
    for folder, (attack, bound, targeted) in zip(folders, ATTACKS.values(), strict=True):
        if folder.exists():
            continue
        torch.manual_seed(0)
        examples = []
        for batch, first, second in batches:
            aim = foolbox.TargetedMisclassification(second) if targeted else foolbox.Misclassification(first)
            _, found, success = attack(model, batch, aim, epsilons=bound)
            # Where CW and EAD fail, they return a black image.
            kept = (success & found.flatten(1).any(1)).view(-1, 1, 1, 1)
            examples += (found.where(kept, batch) * 255).round().byte().permute(0, 2, 3, 1)
        files = {f"{index}.png": png(example.numpy()) for index, example in enumerate(examples)}
        labels = "file,label\n" + "".join(map("{},{}\n".format, files, predictions))
        write_folder(folder, files | {"labels.csv": labels})
        sizes = np.linalg.norm((np.stack(examples) / 255 - sources / 255).reshape(len(sources), -1), axis=1)
        print(f"{folder.name}: mean L2 {sizes.sum() / max(1, np.count_nonzero(sizes)):.2f}", flush=True)
    return folders
