"""The manual's Python examples run, and its tables name what exists."""

import inspect
import re
from dataclasses import fields
from pathlib import Path
from pkgutil import resolve_name

import pytest

from hasi.cli.app import app

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "api.md").read_text(encoding="utf-8")
COMMANDS = re.findall(r"^\|([^|]*)\| `([\w.]+)\(.*\)` \|.*?`(\w+)` \|(.*)\|$", PAGE, re.MULTILINE)


def run_examples(page):
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    return names


def test_the_example_goes_from_a_module_to_verdicts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = run_examples(PAGE)
    assert capsys.readouterr().out.startswith("clean\n")
    assert names["profile"].int8_agreement > 0.95
    assert 1 < names["timing"].overhead < 3
    assert names["verdicts"].count("benign") > 0.85 * 197
    assert names["noisy"].realised_rate > 0.3 > names["dense"].realised_rate
    assert Path("bundle/bundle.npz").is_file()


def test_the_models_page_simulates_a_module(capsys):
    run_examples((DOCS / "models.md").read_text(encoding="utf-8"))
    assert int(capsys.readouterr().out) > (27 * 16 + 16 * 10) * 30 * 30 / 3072  # its MACs over the array's


@pytest.mark.parametrize(("name", "arguments"), re.findall(r"`((?:hasi|scheduler)\.[\w.]+)(\(.*?\))?`", PAGE))
def test_a_name_exists_and_takes_the_arguments_shown(name, arguments):
    found, shown = resolve_name(name), re.findall(r"\w+", arguments)
    assert not shown or list(inspect.signature(found).parameters)[: len(shown)] == shown


def test_each_command_is_listed_with_its_result():
    commands = {each.name or each.callback.__name__ for each in app.registered_commands}
    assert {command.strip("` ") for command, *_ in COMMANDS} - {""} == commands
    for _, name, result, attributes in COMMANDS:
        function = resolve_name(name)
        kind = inspect.unwrap(function).__globals__[result]
        assert result in str(inspect.signature(function).return_annotation)
        assert set(re.findall(r"`(\w+)`", attributes)) <= {
            *dir(kind),
            *(field.name for field in fields(kind)),
        }
