"""Each ordinary layout gives the model's own class indices, and an ambiguous one is refused."""

from pathlib import Path

import numpy as np
import pytest

from hasi.data.classes import Classes
from hasi.data.dataset import load_images
from hasi.errors import InputError
from tests.patterns import NAMES, arrays, write_images

UNNAMED = Classes(tuple(f"class {index}" for index in range(12)))
BACKWARDS = Classes(tuple(reversed(NAMES)))
IDS = [f"n0{1000000 + 7 * index}" for index in range(12)]


def labels_of(source, classes):
    """By the index of the image, which its file is named after."""
    images = sorted(classes.label(load_images(source)), key=lambda sample: int(Path(sample.name).stem))
    return [sample.label for sample in images]


@pytest.mark.parametrize(
    "place",
    [
        lambda index, label: f"{'train' if index < 17 else 'val'}/{NAMES[label]}/{index}.png",
        lambda index, label: f"unzipped/Test/{NAMES[label]}/{index}.png",
        lambda index, label: f"train/{IDS[label]}/images/{index}.png",
        lambda index, label: f"{IDS[label]}/jpeg/{index}.png",
        lambda index, label: f"val/{label}/{index}.png",
    ],
)
def test_class_folders_are_found_inside_splits_and_around_inner_folders(tmp_path, place):
    write_images(tmp_path, place, 24)
    assert labels_of(tmp_path, UNNAMED) == [*range(12)] * 2


def test_splits_alone_are_not_classes(tmp_path):
    write_images(tmp_path, lambda index, label: f"{'train' if index % 2 else 'val'}/{index}.png", 4)
    assert load_images(tmp_path).labels is None


@pytest.mark.parametrize(
    ("table", "header", "row", "images"),
    [
        ("val.txt", "", "{index}.png {label}", ""),
        ("val.txt", "missing.png 3\n", "{index}.png {label}\r", "val"),
        ("val_annotations.txt", "", "{index}.png\t{id}\t0\t0\t7\t7", "images"),
        ("labels.csv", "file,label\n", "{index}.png,{name}", ""),
        ("labels.csv", f"image,{','.join(NAMES)}\n", "{index}.png,{one_hot}", ""),
        ("_classes.csv", f"filename, {', '.join(NAMES)}\n", "{index}.png,{one_hot}", ""),
    ],
)
def test_tables_and_lists(tmp_path, table, header, row, images):
    write_images(tmp_path / images, lambda index, label: f"{index}.png", 12)
    cells = [
        {"index": i, "label": i, "id": IDS[i], "name": NAMES[i], "one_hot": ",".join(map(str, hot))}
        for i, hot in enumerate(np.eye(12, dtype=int))
    ]
    (tmp_path / table).write_text(header + "\n".join(map(row.format_map, cells)))
    assert labels_of(tmp_path, UNNAMED) == list(range(12))
    if images == "val":
        assert labels_of(tmp_path / "val", UNNAMED) == list(range(12))


@pytest.mark.parametrize("form", [np.eye(12), np.eye(12, dtype=bool), np.array(NAMES), np.array(NAMES, "S")])
def test_arrays_of_names_and_one_hot_rows(tmp_path, form):
    images, labels = arrays(24)
    np.savez(tmp_path / "set.npz", images=images, labels=np.asfortranarray(form[labels]))
    assert UNNAMED.label(load_images(tmp_path / "set.npz")).labels.tolist() == labels.tolist()


@pytest.mark.parametrize(
    ("folders", "classes", "expected"),
    [
        (["Cat", "lynx"], BACKWARDS, [9, 0]),
        (NAMES, BACKWARDS, list(range(12))[::-1]),
        (
            [IDS[3], IDS[8]],
            Classes(tuple(f"{id} {name}, beast" for id, name in zip(IDS, NAMES, strict=True))),
            [3, 8],
        ),
        (["2", "10"], Classes(tuple(sorted(map(str, range(12))))), [4, 2]),
        (["0", "10"], Classes(UNNAMED.names, offset=1), [1, 11]),
        (["1", "12"], Classes(UNNAMED.names, offset=-1), [0, 11]),
        (NAMES[:11], Classes(UNNAMED.names, offset=1), list(range(1, 12))),
    ],
)
def test_the_models_names_and_offset_decide(tmp_path, folders, classes, expected):
    write_images(tmp_path, lambda index, label: f"{folders[index]}/{index}.png", len(folders))
    assert labels_of(tmp_path, classes) == expected


@pytest.mark.parametrize(
    ("folders", "classes", "cause"),
    [
        (IDS[:7], UNNAMED, "nothing says which of the model's 12"),
        (NAMES[:11], UNNAMED, "try --label-offset 1"),
        ([*NAMES[:11], "zebra"], BACKWARDS, "is 'zebra'"),
        (["3", "12"], UNNAMED, "has label 12"),
        (["3", "."], UNNAMED, "has no label"),
        (["0", "3"], Classes(UNNAMED.names, offset=-1), "has label 0"),
    ],
)
def test_labels_that_do_not_fit_the_model_are_refused(tmp_path, folders, classes, cause):
    write_images(tmp_path, lambda index, label: f"{folders[index]}/{index}.png", len(folders))
    with pytest.raises(InputError, match=cause):
        labels_of(tmp_path, classes)


@pytest.mark.parametrize("place", ["{name}/{index}/{index}.png", "2024/{name}/{index}.png"])
def test_known_names_win_over_numbered_folders(tmp_path, place):
    write_images(tmp_path, lambda index, label: place.format(name=NAMES[label], index=index), 24)
    assert labels_of(tmp_path, BACKWARDS) == [*reversed(range(12))] * 2
    with pytest.raises(InputError, match="could be the numbered folders or those like 'ant'"):
        labels_of(tmp_path, UNNAMED)


@pytest.mark.parametrize(
    ("table", "content", "cause"),
    [
        ("val.txt", b"elsewhere/0.png 1", "none is an image there"),
        ("test.txt", b"0.png -1", "not a class index"),
        ("labels.txt", b"caf\xe9", "UTF-8"),
        ("_classes.csv", b"filename,a,b\n0.png,1,1", "2 classes are marked"),
    ],
)
def test_a_list_that_gives_no_labels_stops_only_what_needs_them(tmp_path, table, content, cause):
    write_images(tmp_path, lambda index, label: f"{index}.png", 2)
    (tmp_path / table).write_bytes(content)
    images = load_images(tmp_path)
    assert [sample.read().shape for sample in images] == [(8, 8, 3)] * 2
    for job in (UNNAMED.label, lambda images: images.labels):
        with pytest.raises(InputError, match=cause):
            job(images)
