"""A backend for testing detectors, whose logits a subclass makes up."""

from hasi.model.scores import Scores
from hasi.passes import Noise, Pass, Request


class ScriptedBackend:
    def run(self, requests):
        return [
            Pass(
                Request(each.pixels, None if each.noise is None else Noise({}, each.noise, each.noise)),
                self.logits(each.pixels, each.noise),
                Scores.LOGITS,
            )
            for each in requests
        ]
