import pytest

from hasi.data.labels import read_class_names, read_image_labels
from hasi.errors import InputError


def saved(folder, text, name="labels.csv", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.png,3\nb.png,10",
        "\ufefffile,label\r\na.png,3\r\nb.png,10\r\n,\r\n",
        "sep=;\nFile;Label\na.png;3,0\nb.png;10,0\n",
        'My photos\n\n"label", "file"\n3.0, "a.png"\n\n10 , b.png\n',
        "file,label\na.png,3E+00\nb.png,1.000000e+01\n",
        "# file,label\na.png,3\nb.png,10\n",
        "id,file name,class-index\n0,a.png,3\n1,b.png,10\n",
        "Filename\tWidth\tClassId\na.png\t9\t3\nb.png\t9\t10\n",
    ],
)
def test_every_way_of_saving_a_table_reads_alike(tmp_path, text):
    assert read_image_labels(saved(tmp_path, text)) == {"a.png": 3, "b.png": 10}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.png,3\n", "header row"),
        ("id,file,kind\n0,a.png,3\n", "header row"),
        ("file,label\na.png,cat\nb.png,1\n", "line 2: 'cat' is not a class index"),
        ("file,label\na.png,1.000\n", "'1.000' is not a class index"),
        ("file,label\n,3\n", "line 2: the file name is missing"),
        ("file,label\na.png\n", "line 2"),
        ("file,label\na.png,1\na.png,2\n", "line 3.*another label"),
        ("file,label\né.png,1\n", "save it as UTF-8"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_image_labels(saved(tmp_path, text, encoding="cp1252"))


def test_class_names_come_from_lines_or_by_index(tmp_path):
    assert read_class_names(saved(tmp_path, "cat, tabby\r\ndog\r\n\r\n", "a.txt"), 2) == ("cat, tabby", "dog")
    assert read_class_names(saved(tmp_path, "ClassId,SignName\n1,Yield\n0,Stop\n"), 2) == ("Stop", "Yield")
    with pytest.raises(InputError, match="names 2 classes, but the model has 3"):
        read_class_names(tmp_path / "a.txt", 3)
    with pytest.raises(InputError, match="no name for class 0"):
        read_class_names(saved(tmp_path, "index,name\n1,a\n2,b\n"), 2)
