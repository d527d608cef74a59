"""Coroutines, generators, inherited caches, helper classes, set parameters and spawned children."""

import json
from types import SimpleNamespace

import pytest

from projects import FAKE_CLOCK, create_project, create_project_with_history
from slipstream.probe.params import get_stable_names

ASYNC_SUITE = """
import asyncio, functools
from .clock import spend, timer

warmup_time, repeat, rounds = 0, 2, 1

async def work(seconds):
    await asyncio.sleep(0)
    spend(seconds)

def decorate(function):
    return functools.wraps(function)(lambda *arguments: function(*arguments))

async def time_coroutine(): await work(1)
def time_returns_coroutine(): return work(1)
def time_returns_future(): return asyncio.gather(work(0.5), work(0.5))
def time_runs_its_own_loop(): asyncio.run(work(1))
@decorate
async def time_decorated(): await work(1)
def time_generator(): yield spend(1)
async def time_async_generator(): yield await work(1)
async def timeraw_code(): return "pass"
async def track_value(): return 1
async def mem_list(): return [0] * 1000
async def peakmem_bytes(): b"x" * (100 << 20)

class Hooks:
    params, number = [1], 3
    async def setup_cache(self):
        return 0.5
    async def setup(self, cache, factor):
        self.loop, self.is_open = asyncio.get_running_loop(), True
        self.service = asyncio.ensure_future(asyncio.Event().wait())
        await work(100)
    async def time_it(self, cache, factor):
        assert self.is_open and self.loop is asyncio.get_running_loop()
        await work(2 * cache * factor)
    async def teardown(self, cache, factor):
        self.service.cancel()
        self.flops, self.is_open = 7, False
"""
CACHE_SUITE = """
import os, random

class _Base:
    def setup_cache(self): return self.size
    def track_size(self, size): return size
class Small(_Base): size = 1
class Large(_Base): size = 2

def _create_class(class_size):
    class Created:
        def setup_cache(self): return class_size
        def track_size(self, size): return size
    Created.__name__ = f"Created{class_size}"
    return Created
Created3, Created4 = _create_class(3), _create_class(4)

def _create_cache(size):
    def setup_cache(): return size
    return setup_cache
def track_five(size): return size
def track_six(size): return size
track_five.setup_cache, track_six.setup_cache = _create_cache(5), _create_cache(6)

def setup_cache(): return random.SystemRandom().random()
def track_shared(value): return value
class UsesModuleCache:
    def track_shared(self, value): return value
"""
CLASS_SUITE = """
from .helpers import Route

class _Sized:
    def __init__(self, size): self.size = size
class Base(_Sized):
    def setup(self): pass
    def track_size(self): return self.size
class Derived(Base):
    def __init__(self): super().__init__(3)

class Raises:
    def __init__(self): raise TypeError("no data")
    def track_it(self): return 1
class NeedsArgument(_Sized):
    def track_it(self): return 1

def track_route(): return Route(7).time_to_travel()
"""
HELPERS = """
class Route:
    def __init__(self, length): self.length = length
    def time_to_travel(self): return self.length
"""
CHILD_SUITE = """
import multiprocessing

def negate(value): return -value

def track_child(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply(negate, [-1])
track_child.params, track_child.timeout = ["spawn", "forkserver"], 30
"""
SET_SUITE = """
import dataclasses, enum, functools

@dataclasses.dataclass
class Options:
    names: set

Color = enum.Enum("Color", "A B C D E F")
NAMES = frozenset("abcdefgh")
def track_it(value): return 1
track_it.params = [[
    [{"key": (set(NAMES), "{'b', 'a'}")}],
    {NAMES, frozenset("stuvwxyz"), None},
    Options(set(Color)),
    functools.partial(max, NAMES),
]]
"""
IMPORT_SUITE = """
def timeraw_import():
    return "assert 'ctypes' not in sys.modules; import ctypes; ctypes.CDLL(None)", "import sys"
timeraw_import.repeat, timeraw_import.rounds, timeraw_import.warmup_time = 1, 1, 0
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = create_project(tmp_path_factory.mktemp("kinds"), "")
    modules = {
        "clock": FAKE_CLOCK,
        "asynchronous": ASYNC_SUITE,
        "caches": CACHE_SUITE,
        "classes": CLASS_SUITE,
        "helpers": HELPERS,
        "children": CHILD_SUITE,
        "sets": SET_SUITE,
        "imports": IMPORT_SUITE,
    }
    project.write_files({f"benchmarks/{name}.py": source for name, source in modules.items()})
    project.run(status=3)
    return project


@pytest.fixture(scope="module")
def get_results(project):
    """Return a function that maps each case of a module to its value or failure reason."""
    cases = project.show_cases()
    return lambda module: {
        name.partition(".")[2]: case["reason"] or case["value"]
        for name, case in cases.items()
        if name.startswith(f"{module}.")
    }


def test_coroutines_and_generators_run_to_completion(get_results):
    results = get_results("asynchronous")
    assert 8000 <= results.pop("mem_list") < 9000
    assert results.pop("peakmem_bytes") > 100 << 20
    assert results.pop("timeraw_code") > 0
    assert len(results) == 9
    assert results == dict.fromkeys(results, 1)


def test_a_profile_shows_the_body_of_a_coroutine(tmp_path):
    suite = "del timer\nasync def time_it(): code.work()"
    source = "import time\ndef work(): time.sleep({})"
    project = create_project_with_history(
        tmp_path, suite, source.format(0.001), source.format(0.02)
    )
    output = project.run_slipstream("profile", "-E", "existing", "v0", "v1", "-b", "time_it").stdout
    assert "time.sleep" in output


def test_each_setup_cache_owner_gets_a_separate_result(get_results):
    results = get_results("caches")
    assert results.pop("track_shared") == results.pop("UsesModuleCache.track_shared")
    owners = ["Small", "Large", "Created3", "Created4"]
    names = [f"{owner}.track_size" for owner in owners] + ["track_five", "track_six"]
    assert results == dict(zip(names, range(1, 7), strict=True))


def test_helper_classes_are_excluded_and_broken_classes_fail(get_results):
    results = get_results("classes")
    assert "missing 1 required positional argument" in results.pop("NeedsArgument.track_it")
    expected = {"Derived.track_size": 3, "Raises.track_it": "TypeError: no data", "track_route": 7}
    assert (results, get_results("helpers")) == (expected, {})


def test_spawned_children_can_import_the_suite(get_results):
    assert get_results("children") == {"track_child('spawn')": 1, "track_child('forkserver')": 1}


def test_probe_modules_are_not_preloaded_in_a_timeraw_benchmark(get_results):
    assert get_results("imports")["timeraw_import"] > 0


def test_nested_sets_have_sorted_names(project, get_results):
    assert list(get_results("sets").values()) == [1] * 4
    entries = json.loads((project.path / "results/benchmarks.json").read_text())
    names, other_names = (
        "{" + ", ".join(map(repr, text)) + "}" for text in ("abcdefgh", "stuvwxyz")
    )
    colors = ", ".join(f"<Color.{name}: {index}>" for index, name in enumerate("ABCDEF", 1))
    assert entries["sets.track_it"]["params"][0] == [
        f"[{{'key': ({names}, \"{{'b', 'a'}}\")}}]",
        f"{{None, frozenset({names}), frozenset({other_names})}}",
        f"Options(names={{{colors}}})",
        f"functools.partial(<built-in function max>, frozenset({names}))",
    ]


@pytest.mark.unit
@pytest.mark.parametrize("value", [({8, 1, 10}, 1), frozenset({(2, 1), (1, 2)}), {"b": 1, "a": 2}])
def test_a_stable_repr_is_unchanged(value):
    benchmark = SimpleNamespace(params=[[repr(value)]], _params=[[value]])
    assert get_stable_names(benchmark) == [[repr(value)]]
