from pathlib import Path

import numpy as np
import pytest

from hasi.data import folders
from hasi.data.dataset import from_pixels, load_images
from hasi.errors import InputError
from tests.float_graphs import pictures


def folder_of(root, *names):
    """The files are empty, so a test fails if listing a folder opens them."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def test_stray_files_are_skipped_and_upper_case_is_not(tmp_path):
    stray = ["Thumbs.db", "desktop.ini", ".DS_Store", "._a.png", "README.md", ".cache/c.png"]
    stray += ["__MACOSX/c.png", "@eaDir/a.png/thumbnail.jpg", "$RECYCLE.BIN/c.png"]
    images = load_images(folder_of(tmp_path, "b.JPG", "a.png", *stray))
    assert [Path(sample.name).name for sample in images] == ["a.png", "b.JPG"]
    assert images.labels is None


@pytest.mark.parametrize(
    ("classes", "labels"),
    [
        (["10", "2"], [10, 2]),
        (["00042", "7"], [42, 7]),
        (["cat", "dog"], [0, 1]),
        (["train/14/1", "train/14/2", "train/3/night"], [14, 14, 3]),
        (["1" * 30, "2" * 30], [0, 1]),
    ],
)
def test_class_folders(tmp_path, classes, labels):
    assert load_images(folder_of(tmp_path, *(f"{name}/a.png" for name in classes))).labels.tolist() == labels


def test_an_empty_class_folder_keeps_its_number_and_a_folder_of_notes_gets_none(tmp_path):
    folder_of(tmp_path, "about/README.txt", "bird/.DS_Store", "cat/a.png", "dog/a.png")
    assert load_images(tmp_path).labels.tolist() == [1, 2]


def test_pictures_in_other_formats_are_listed_so_that_no_class_is_renumbered(tmp_path):
    folder_of(tmp_path, "cat/a.jpe", "dog/a.jp2", "emu/a.pbm", "fox/a.jxl")
    assert load_images(tmp_path).labels.tolist() == [0, 1, 2, 3]


def test_pixels_in_memory_make_a_set():
    images = from_pixels(pictures(3), np.array([4, 0, 2]))
    assert ([sample.name for sample in images], images.labels.tolist()) == (
        ["image 0", "image 1", "image 2"],
        [4, 0, 2],
    )
    assert np.array_equal(images.samples[2].read(), pictures(3)[2])
    assert from_pixels(list(pictures(2))).labels is None


@pytest.mark.parametrize(
    ("pixels", "labels", "cause"),
    [
        (pictures(2) / 255, None, "not float64"),
        (pictures(2).transpose(0, 3, 1, 2), None, r"shape \(3, 12, 12\)"),
        (pictures(1)[0], None, r"shape \(12, 3\)"),
        ([], None, "no images"),
        (pictures(2), [1], "one class index"),
        (pictures(2), [1, 0.5], "one class index"),
        (pictures(2), [1, -1], "one class index"),
        (pictures(2), [[1, 1], [0, 1]], "not all one-hot"),
    ],
)
def test_other_arrays_are_refused(pixels, labels, cause):
    with pytest.raises(InputError, match=cause):
        from_pixels(pixels, labels)


def test_an_accent_matches_however_it_is_encoded(tmp_path):
    (tmp_path / "labels.csv").write_text("file,label\ncaf\xe9.png,7\n", encoding="utf-8")
    assert load_images(folder_of(tmp_path, "cafe\u0301.png")).labels.tolist() == [7]


def test_a_label_table_and_its_folder_must_agree(tmp_path):
    (tmp_path / "labels.csv").write_text("file,label\nb.png,7\nmore\\a.png,5\n")
    with pytest.raises(InputError, match=r"lists 'more/a\.png'"):
        load_images(folder_of(tmp_path, "b.png"))
    assert load_images(folder_of(tmp_path, "more/a.png")).labels.tolist() == [7, 5]
    with pytest.raises(InputError, match=r"c\.png has no label"):
        _ = load_images(folder_of(tmp_path, "c.png")).labels


@pytest.mark.parametrize(
    ("test", "train"),
    [("kaggle/Test", "kaggle/Train"), ("official/GTSRB/Final_Test", "official/GTSRB/Final_Training")],
)
def test_gtsrb_layouts(shared_data, test, train):
    layouts = shared_data / "gtsrb" / "layouts"
    assert load_images(layouts / test).labels.tolist() == [16, 1, 38, 33, 11]
    assert load_images(layouts / train).labels.tolist() == [1] * 3 + [14] * 3 + [33] * 3


def test_a_folder_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "MAX_IMAGES", 2)
    with pytest.raises(InputError, match="at most 2 images"):
        load_images(folder_of(tmp_path, "a.png", "b.png", "c.png"))


@pytest.mark.parametrize("name", ["missing", "x" * 300])
def test_a_missing_path_is_named(tmp_path, name):
    with pytest.raises(InputError, match=f"there is no image or folder .*{name}"):
        load_images(tmp_path / name)
