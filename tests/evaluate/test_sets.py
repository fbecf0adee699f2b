import pytest

from hasi.data.classes import Classes
from hasi.data.dataset import ImageSet
from hasi.errors import InputError
from hasi.evaluate.sets import example_sets

NO_IMAGES = ImageSet("none", ())


def sets(root, files, names="ant bee cat"):
    for name in files.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("file,label\ncw/a.png,1\n" if name.endswith(".csv") else "")
    return " ".join(
        str(path.relative_to(root)) for path in example_sets(root, Classes(tuple(names.split())), NO_IMAGES)
    )


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("a.png b.png", "."),
        ("cw/a.png pgd/a.png", "cw pgd"),
        ("cw/a.png pgd/a.png __MACOSX/cw/._a.png notes.txt", "cw pgd"),
        ("cw/0/a.png cw/1/a.png cw/2/a.png pgd/ant/a.png pgd/cat/a.png", "cw pgd"),
        ("l2/cw/a.png l2/ead/a.png pgd/a.png", "l2/cw l2/ead pgd"),
        ("0/a.png 1/.keep 2/a.png", "."),
        ("00000/a.png 00002/a.png", "."),
        ("ant/a.png cat/a.png", "."),
        ("pgd.npz cw/a.png", "cw pgd.npz"),
        ("4/attack.json 8/attack.json", "4 8"),
        ("4/labels.csv 4/cw/a.png 8/labels.csv 8/cw/a.png", "4 8"),
        ("ant/a.png bee/a.png cat/a.png", "."),
        ("ant/a.png bee/.keep cat/a.png", "."),
        ("cw/a.png pgd/a.png labels.csv", "."),
    ],
)
def test_folders_are_sets_unless_they_are_classes(tmp_path, files, expected):
    assert sets(tmp_path, files) == expected


def test_an_image_beside_the_sets_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"and also b\.png"):
        sets(tmp_path, "cw/a.png pgd/a.png b.png")


@pytest.mark.parametrize(
    "files",
    [
        "1/a.png 2/a.png",
        "2/a.png",
        "pgd/4/a.png pgd/8/a.png",
        "1/a.png 2/a.png 4/a.png",
        "cw/a.png ead/a.png pgd/a.png",
        "4/a.png 8/a.png labels.txt",
    ],
)
def test_folders_that_could_be_either_are_refused(tmp_path, files):
    with pytest.raises(InputError, match="could be classes or sets"):
        sets(tmp_path, files)


def test_as_many_sets_as_classes_are_refused_however_many_those_are(tmp_path):
    with pytest.raises(InputError, match="could be classes or sets"):
        sets(tmp_path, " ".join(f"eps{n}/a.png" for n in range(10)), "a b c d e f g h i j")
