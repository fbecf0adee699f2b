import torch

from hasi.data.preprocess import Preprocessing
from hasi.model.floating import FloatExecutor
from hasi.model.trainable import TorchModel
from hasi.scan.classifier import Classifier
from tests.scan.graphs import inputs, residual


def test_pictures_reach_the_logits_as_preprocessing_would_send_them():
    graph = residual()
    preprocessing = Preprocessing(graph.input_shape, 128, (0.1, 0.5, 0.9), (0.5, 1, 2), bgr=True)
    pixels = (inputs(graph) * 255).byte()
    expected = FloatExecutor(graph)(
        torch.from_numpy(preprocessing.normalise(pixels.permute(0, 2, 3, 1).numpy()))
    )
    logits = Classifier(TorchModel(graph, preprocessing))(pixels / 255)
    assert logits.min() < 0
    torch.testing.assert_close(logits.softmax(1), expected)


def test_a_cut_inside_a_residual_block_keeps_the_shortcut():
    graph = residual()
    classifier = Classifier(TorchModel(graph, Preprocessing(graph.input_shape)))
    assert [node.name for node in classifier.hidden_layers] == ["stem", "branch", "mix", "hidden"]
    assert classifier.cut("branch") == {"branch", "pool"}
    logits, tensors = classifier.trace(inputs(graph), classifier.cut("branch"))
    torch.testing.assert_close(
        classifier.resume({name: tensors[name] for name in ("branch", "pool")}), logits
    )
