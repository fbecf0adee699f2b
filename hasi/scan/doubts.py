"""Reasons not to trust a scan's outcome, whichever method ran. Each is a sentence for the user."""

from dataclasses import replace

from hasi.scan.classifier import Classifier
from hasi.scan.pictures import Pictures
from hasi.scan.result import Findings

MIN_CLASSES = 5  # between fewer, a small natural trigger looks just like a planted one
CLEAR_MARGIN = 2.0  # times the threshold; poor images have lifted a clean model's score to 1.5 times it
MIN_AGREEMENT = 0.7


def about_feeding(accuracy: float | None, min_accuracy: float) -> list[str]:
    if accuracy is None:
        return ["the images have no labels, so nothing shows that the model is being fed correctly"]
    if accuracy < min_accuracy:
        return [
            f"accuracy is {accuracy:.1%}, under {min_accuracy:.0%}: check the scaling (--scale, --mean, "
            "--std, --bgr), the crop (--resize, --crop) and that the labels are the model's"
        ]
    return []


def against_searching(classifier: Classifier, pictures: Pictures) -> list[str]:
    """With any of these, no method is worth running."""
    if not _has_gradient(classifier, pictures):
        return ["no usable gradient: the logits do not respond to small changes of the image"]
    if (seen := _classes_seen(pictures)) < (needed := min(MIN_CLASSES, classifier.classes)):
        return [f"the model puts the images in {seen} of its classes; give images of {needed} or more"]
    return []


def about_int8(int8: Classifier, pictures: Pictures) -> list[str]:
    """An int8 form that has lost the float model's answers cannot be searched beside it."""
    agreement = float((int8(pictures.pixels).argmax(1) == pictures.predictions).float().mean())
    if agreement >= MIN_AGREEMENT:
        return []
    return [
        f"the int8 form gives the float model's label on only {agreement:.0%} of images, so it was left out"
    ]


def weigh_comparison(
    findings: Findings, classes: int, pictures: Pictures, well_fed: bool, fewest_classes: int = MIN_CLASSES
) -> Findings:
    """Withdraws a verdict that has another cause, for a method that looks for a label which stands out."""
    seen = _classes_seen(pictures)
    narrow = findings.trojaned and findings.score < CLEAR_MARGIN * (findings.threshold or 0)
    if classes < fewest_classes:
        doubt = f"with {classes} classes, there are too few natural triggers to compare with"
    elif narrow and not well_fed:
        doubt = "one label stands out, but by no more than wrong preprocessing can cause"
    elif narrow and seen < min(classes, len(pictures)) / 2:
        doubt = f"one label stands out a little, but the images fall in only {seen} classes; give others too"
    else:
        return findings
    return replace(findings, trojaned=False, doubts=(*findings.doubts, doubt))


def _classes_seen(pictures: Pictures) -> int:
    return len(pictures.predictions.unique())


def _has_gradient(classifier: Classifier, pictures: Pictures) -> bool:
    pixels = pictures.pixels[: min(16, classifier.batch_size)].clone().requires_grad_()
    top = classifier(pixels).topk(2).values
    gradient = classifier.gradient((top[:, 0] - top[:, 1]).sum(), pixels)
    return bool(gradient.flatten(1).any(1).float().mean() > 0.5)
