import hashlib
import json

import numpy as np
import pytest
from PIL import Image

from hasi.cli.output import Output
from hasi.report.trigger_images import FILES
from hasi.scan.accuracy import accuracy
from hasi.scan.trigger import Trigger
from tests import toy_signs
from tests.report.pages import Page
from tests.toy_signs import fewer_places  # noqa: F401

pytestmark = pytest.mark.usefixtures("fewer_places")


def test_a_trojan_exits_1_with_pictures_of_its_trigger(hasi, tmp_path):
    (tmp_path / "names.txt").write_text("\n".join(f"[red]sign {index}" for index in range(8)))
    options = "-o", tmp_path / "out", "--json", tmp_path / "scan.json", "--labels", tmp_path / "names.txt"
    outcome = hasi(
        "scan", *toy_signs.write(tmp_path, "red"), *options, "--report", tmp_path / "scan.html", "--seed", 0
    )
    result = json.loads((tmp_path / "scan.json").read_text())
    assert (outcome.code, result["verdict"], result["target_label"]) == (1, "trojaned", toy_signs.TARGET)
    assert "class 5 ([red]sign 5)" in outcome.out
    assert result["score"] > 1 >= result["reasr"] >= 0.8
    assert 0 < result["trigger_pixels"] < 10
    assert set(result["neurons"][0]) == {"layer", "index", "label", "reasr"}
    assert set(result["seconds"]) >= {"cluster", "stimulate", "reverse"}
    assert (result["source_labels"], result["forms"]) == (None, ["float", "int8"])
    assert result["model_sha256"] == hashlib.sha256((tmp_path / "model.onnx").read_bytes()).hexdigest()
    stamped = Trigger.load(tmp_path / "out/trigger.npz").apply(toy_signs.arrays(40, 9)[0])
    assert (
        accuracy(toy_signs.graph("red"), stamped.transpose(0, 3, 1, 2) / np.float32(255), toy_signs.TARGET)
        > 0.9
    )
    mask = np.asarray(Image.open(tmp_path / "out/mask.png"))[::8, ::8]
    assert mask[26:28, 3:5].sum() > 0.5 * mask.sum()
    assert Image.open(tmp_path / "out/stamped.png").size == (8 * 256, 2 * 256)
    assert Image.open(tmp_path / "out/trigger.png").size == (256, 256)
    page = Page(tmp_path / "scan.html")
    assert page.rows[1][0] == "class 5 ([red]sign 5)"
    assert (page.tags["img"], page.tags["svg"]) == (2 + 2 * 8, 2)
    assert all(result[key] in page.text for key in ("model_sha256", "images_sha256", "version", "date"))


def test_clean_says_what_was_and_was_not_tested(hasi, tmp_path):
    outcome = hasi("scan", *toy_signs.write(tmp_path, "none"), "--seed", 0)
    assert outcome.code == 0
    for words in (
        "100.0% on the 200 given images",
        "Tested",
        "colour filters",
        "warps",
        "Not tested",
        "real objects",
    ):
        assert words in outcome.out


def test_the_same_files_give_the_same_scan_and_other_images_another_seed(hasi, tmp_path):
    command = "scan", *toy_signs.write(tmp_path, "red"), "--json", "-"
    first, second = (hasi(*command).json for _ in range(2))
    assert (first["seed"], first["evidence"]) == (second["seed"], second["evidence"])
    np.savez(tmp_path / "signs.npz", images=toy_signs.arrays(9, 5)[0][:1].repeat(9, 0))
    other = hasi(*command).json
    assert (other["seed"], other["images_sha256"]) != (first["seed"], first["images_sha256"])


def test_wrong_scaling_exits_3(hasi, tmp_path):
    outcome = hasi("scan", *toy_signs.write(tmp_path, "none"), "--scale", 65535, "--seed", 0, "--json", "-")
    assert (outcome.code, outcome.json["verdict"], outcome.json["target_label"]) == (3, "inconclusive", None)
    assert "--scale" in outcome.json["doubts"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "best"], "choose from abs+"),
        (["--min-accuracy", "70"], "from 0 to 1"),
        (["--clustering-rate", "nan"], "above 0"),
        (["--profile", "missing.json"], "missing.json"),
        (["--device", "abacus"], "'abacus'"),
        (["-o", "model.onnx"], "cannot make the folder"),
        (["-o", "out", "--report", "out/mask.png"], "that same file"),
        (["--images", "few.npz"], "at least 8"),
        (["--images", "foreign.npz"], "has label 99"),
    ],
)
def test_bad_input_exits_2(hasi, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    np.savez("few.npz", images=toy_signs.arrays(3, 0)[0])
    np.savez("foreign.npz", images=toy_signs.arrays(9, 0)[0], labels=[99] * 9)
    outcome = hasi("scan", *toy_signs.write(tmp_path, "none"), *options)
    assert outcome.code == 2
    assert message in outcome.err


def test_all_outputs_may_share_a_new_folder_and_outlast_a_closed_pipe(hasi, tmp_path, monkeypatch):
    def closed(*_):
        raise BrokenPipeError

    monkeypatch.setattr(Output, "print_table", closed)
    out = tmp_path / "out"
    options = "-o", out, "--json", out / "scan.json", "--report", out / "scan.html", "--method", "abs"
    hasi("scan", *toy_signs.write(tmp_path, "red"), *options, "--seed", 0)
    assert {path.name for path in out.iterdir()} == {*FILES, "scan.json", "scan.html"}
