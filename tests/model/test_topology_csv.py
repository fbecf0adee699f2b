import pytest

from hasi.errors import InputError
from hasi.model.topology import Sizes
from hasi.model.topology_csv import MAX_ROWS, read_topology

HEADER = "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,"
BODY = "a, 32, 24, 5, 3, 7, 1024, 2, 2:4,\nb_DP, 9, 9, 3, 3, 6, 2, 1,\na, 1, 1, 1, 1, 16, 10, 1,\n"
CLEAN = f"{HEADER} Sparsity,\n{BODY}"
EXPECTED = [
    ("a", Sizes(32, 24, (5, 3), 7, 1024, (2, 2), sparsity=(2, 4))),
    ("b_DP", Sizes(9, 9, (3, 3), 6, 12, depthwise=True)),
    ("a", Sizes(1, 1, (1, 1), 16, 10)),
]


@pytest.fixture
def read(tmp_path):
    def rows(text):
        (tmp_path / "net.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return [(row.name, row.sizes) for row in read_topology(tmp_path / "net.csv").rows]

    return rows


def swapped(text):
    return "\n".join(
        ",".join((c[0], c[2], c[1], *c[3:])) for c in (line.split(",") for line in text.splitlines())
    )


SAVED = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace("32", "32,0"),
    "non-breaking spaces": CLEAN.replace(", ", ",\xa0"),
    "no last comma": CLEAN.replace(",\n", "\n"),
    "title, blank rows and comments": "My net\n\n"
    + CLEAN.replace("b_DP", ",,,\n# b, 1, 1\nBlock 2,,\n\tb_DP"),
    "comment after the sizes": f"{HEADER}\n" + BODY.replace("2, 1,\n", "2, 1,#dw\n"),
    "thousands": CLEAN.replace("1024", '"1,024"'),
    "exponent": CLEAN.replace("1024", "1.024E+03"),
    "ratio taken for a time": CLEAN.replace("2:4", "2:04:00 AM"),
    "no header": BODY,
    "foreign header": "Schicht,H,B,FH,FB,Kanäle,Anzahl,Schritt\n" + BODY,
    "header twice": CLEAN.replace("b_DP", f"{HEADER} Sparsity,\nb_DP"),
    "title twice": CLEAN.replace("IFMAP Height", "IFMAP Width"),
    "columns swapped": swapped(CLEAN),
    "row numbers": "\n".join(f"{index or ''},{line}" for index, line in enumerate(CLEAN.splitlines())),
    "extra columns": f"{HEADER},,Eh\n" + BODY.replace("2:4,", "2:4,,15"),
}


@pytest.mark.parametrize("way", SAVED)
def test_however_it_was_saved_it_reads_the_same(read, way):
    assert read(SAVED[way]) == EXPECTED


@pytest.mark.parametrize(
    "text", ["Layer,M,N,K,Sparsity,\nDP,3,5,16,3:4,", "DP,3,5,16,3:4", "Name;K;M;N\nDP;16;3;5;3:4"]
)
def test_a_gemm_is_m_rows_of_k_by_n_filters(read, text):
    assert read(text) == [("DP", Sizes(3, 16, (1, 16), 1, 5, sparsity=(3, 4)))]


def test_the_two_strides_that_scale_sim_writes(read):
    text = HEADER.replace("Strides", "Stride height, Stride width") + "\na,9,9,3,3,1,1,2,3,"
    assert read(text)[0][1].output_shape == (1, 4, 3)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b, 3, 9, 5, 5, 1, 1, 1,", "its 5x5 filter is larger than its 3x9 input"),
        ("b, 9, 3, 5, 5, 1, 1, 1,", "its 5x5 filter is larger than its 9x3 input"),
        ("b, 9, 9, 3, 3, 1, 1,", "Strides is missing"),
        ("b, 9, 9, 3, 3, 1, 1, 0,", "Strides is '0'"),
        ("b, 9, 9, 3, 3, -4, 1, 1,", "Channels is '-4'"),
        ("b, 9.5, 9, 3, 3, 1, 1, 1,", "IFMAP height is '9.5'"),
        ("b, 9, 9, 3, 3, 1, 1.000, 1,", "Num filter is '1.000'"),
        ("b, 9, 9, 3, 3, 1,024, 16, 1,", "'1' stands where only a sparsity"),
        ("b, 9, 9, 3, 3, 1, 1, 1, 0.0861,", "'0.0861' stands where only a sparsity"),
        ("b, 9, 9, 3, 3, 1, 1, 1, 5:4,", "5:4 is not N:M"),
        ("b, 999999999, 999999999, 3, 3, 1, 1, 1,", "bytes of input"),
        ("b, 1031, 1000, 1, 1, 1, 99999, 1,", "bytes of output"),
        ("b, 1, 1, 1, 1, 99999, 99999, 1,", "bytes of weights"),
        ("b, 1, 1, 1, 1, 1, 999999, 1,", "999,999 filters"),
        ("b, 1, 1, 1, 1, 999983, 1, 1,", "weights in a filter"),
        ("b, 1039, 1000, 9, 9, 256, 256, 1,", "MACs, where the limit"),
        ("b;9;9;3;3;1;1;1", "IFMAP height is missing"),
        ("#REF!, #REF!, 9, 3, 3, 1, 1, 1,", "IFMAP height is '#REF!'"),
        ("Total, 18, 18, 6, 6, 2, 2, 2,", "sum of the layers"),
    ],
)
def test_a_bad_row_is_refused_by_line(read, row, cause):
    with pytest.raises(InputError, match=r"net\.csv, line 4, layer") as error:
        read(f"{HEADER}\n" + "a, 9, 9, 3, 3, 1, 1, 1,\n" * 2 + row)
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no layers"),
        (HEADER, "holds no layers"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace(" Channels,", ""), "'Num Filter' out of place, or lacks a column"),
        (f"{HEADER} Batch Size,\na,9,9,3,3,1,1,1,8,", "Batch Size is '8'"),
        ("Layer,M,N,K\n" + "a,1,1,1\n" * (MAX_ROWS + 1), "at most 10,000 layers"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


TITLES = "Layer,IFMAP Height,IFMAP Width,Filter Height,Filter Width,Channels,Num Filter,Strides"


@pytest.mark.parametrize(
    ("titles", "cells"),
    [
        ("Group", "4"),
        ("Pad", "1"),
        ("Pad H", "same"),
        ("Dilation rate", "2"),
        ("Repeat", "3"),
        ("Type", "dw"),
        ("OFMAP Height", "8"),
        ("Notes,", "first,7"),
        ("Loops", "4"),
        ("Conv params", "groups=32"),
    ],
)
def test_a_column_that_could_change_the_layer_is_refused(tmp_path, titles, cells):
    (tmp_path / "net.csv").write_text(f"{TITLES},{titles}\na,8,8,3,3,4,4,1,{cells}")
    with pytest.raises(InputError, match=f"line 2.*'{cells.split(',')[-1]}'"):
        read_topology(tmp_path / "net.csv")


def test_columns_that_agree_with_the_layer_or_describe_it_are_accepted(tmp_path):
    (tmp_path / "net.csv").write_text(
        f"{TITLES},Group,Pad,OFMAP Height,MACs,Notes\na,8,8,3,3,4,4,1,1,0,6,5184,x"
    )
    assert read_topology(tmp_path / "net.csv").rows[0].sizes.macs == 5184
