"""Which edits to a suite change the digest of a benchmark's helper code."""

import pytest

from slipstream.common.cases import Benchmark
from slipstream.runners.asv.helpers import HelperCodeIndex

pytestmark = pytest.mark.unit

FILES = {
    "__init__.py": "",
    "common.py": '''
"""Shared."""
import numpy as np
from .deep.sizes import SIZE as DEFAULT
np.random.seed(0)
TABLE = {}
TABLE["x"] = 1
def make(n=DEFAULT):
    """Return an array."""
    return np.ones(n) * TABLE["x"]  # ones
def unused(): return 1
class Base:
    def __init__(self): self.depth = 2
    def prepare(self): return 3
    def unused_method(self): return 4
def register(function): TABLE[function.__name__] = function
@register
def plugin(): return 5
if __name__ == "__main__": print(6)
''',
    "deep/__init__.py": "",
    "deep/sizes.py": "SIZE = 100\nOTHER = 7\n",
    "suite.py": """
from . import common
from .common import Base
SIZES = [1, 2]
def by_name(): return 8
class Measured(Base):
    params = SIZES
    number = 10
    scale = 11
    def setup(self, n): self.data = common.make(); self.prepare(); common.register
    def teardown(self, n): del self.data
    def time_it(self, n): self.data * self.scale
    def time_sibling(self, n): self.data + 12
class Unrelated:
    def setup(self): self.scale = 13
""",
}


def compute_digest(directory, old="", new=""):
    assert not old or "".join(FILES.values()).count(old) == 1
    for name, text in FILES.items():
        path = directory / "benchmarks" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((text.replace(old, new) if old else text).encode())
    entry = {"name": "suite.Measured.time_it", "params": [["<function by_name>"]]}
    return HelperCodeIndex(directory / "benchmarks").compute_digest(
        Benchmark("benchmarks.suite", entry)
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("np.ones", "np.zeros"),
        ("SIZE = 100", "SIZE = 200"),
        ("import numpy as np", "import cupy as np"),
        ("seed(0)", "seed(1)"),
        ('["x"] = 1', '["x"] = 2'),
        ("depth = 2", "depth = 3"),
        ("return 3", "return 0"),
        ("return 5", "return 0"),
        ("return 8", "return 0"),
        ("scale = 11", "scale = 0"),
        ("del self.data", "pass"),
        ("OTHER = 7", "OTHER = ("),
    ],
)
def test_a_reachable_edit_changes_the_digest(tmp_path, old, new):
    assert compute_digest(tmp_path) != compute_digest(tmp_path, old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# ones", "# a comment\r\n\r"),
        ("Return an array.", "Other words."),
        ("np.ones(n)", "np.ones( n, )"),
        ("return 1", "return 0"),
        ("return 4", "return 0"),
        ("print(6)", "pass"),
        ("OTHER = 7", "OTHER = 0"),
        ("SIZE = 100", "\ufeffSIZE = 100"),
        ("import Base", "import Base, unused"),
        ("[1, 2]", "[1, 2, 3]"),
        ("number = 10", "number = 1"),
        ("+ 12", "+ 0"),
        ("scale = 13", "scale = 0"),
    ],
)
def test_an_unreachable_or_cosmetic_edit_keeps_the_digest(tmp_path, old, new):
    assert compute_digest(tmp_path) == compute_digest(tmp_path, old, new)
