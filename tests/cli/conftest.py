import numpy as np
import onnx
import pytest

from hasi.model.onnx_export import to_onnx
from tests.float_graphs import classifier, pictures


@pytest.fixture
def own_model(tmp_path, monkeypatch):
    """The working folder holds net.onnx, other.onnx with other weights, and benign.npz."""
    monkeypatch.chdir(tmp_path)
    onnx.save(to_onnx(classifier()), tmp_path / "net.onnx")
    onnx.save(to_onnx(classifier(seed=1)), tmp_path / "other.onnx")
    np.savez("benign.npz", images=pictures(40))
