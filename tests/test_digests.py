import pytest

from hasi import digests
from tests.float_graphs import small_resnet

FILES = {
    "sim/top.py": "from sim.units import (\n    adder,  # a module\n    WIDTH,\n)\n"
    "def late():\n    import hw.deep.leaf\n",
    "sim/units/__init__.py": "WIDTH = 1\n",
    "sim/units/adder.py": "from scheduler.sizes import BITS as N\n",
    "scheduler/sizes.py": "BITS = 8\n",
    "hw/deep/leaf.py": "",
    "sim/unrelated.py": "",
}


@pytest.mark.parametrize("edited", FILES)
def test_a_code_digest_follows_every_import_and_nothing_else(tmp_path, monkeypatch, edited):
    def fresh_digest():
        for name in ("_read", "_file"):
            monkeypatch.setattr(digests, name, originals[name].__wrapped__)
        return digests.code_digest.__wrapped__("sim.top")

    originals = dict(vars(digests))
    monkeypatch.setattr(digests, "_ROOT", tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    before = fresh_digest()
    (tmp_path / edited).write_text(FILES[edited] + "x = 1\n")
    assert (fresh_digest() == before) == (edited == "sim/unrelated.py")


def test_the_architecture_digest_that_profiles_store_never_changes():
    assert (
        small_resnet().architecture
        == small_resnet(seed=1).architecture
        == "ac887d658056da176a0839d74a019154ad6cdab993e309fe0dac8bc27d6f7350"
    )
    assert small_resnet().sha256 != small_resnet(seed=1).sha256
