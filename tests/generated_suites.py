"""Generates seeded suites whose cases leak state, use caches, skip, fail or are edited."""

import random
from dataclasses import dataclass

HEADER = """
import functools, os
from .current import code
{work}
STATE = {{"factor": 1}}
@functools.lru_cache(None)
def compile_once(): work(0.5)
def get_cost(name, n):
    effect = code.EFFECTS.get((name, n))
    if effect == "fails": raise ValueError("injected failure")
    return 0.01 * n * (2 if effect == "doubles" else 1)
def skip_if_injected(name, n):
    if code.EFFECTS.get((name, n)) == "skips": raise NotImplementedError("injected skip")
"""
CPU_WORK, GPU_WORK = (
    "from .clock import spend as work, timer",
    "from device import launch_kernel as work",
)
# The body of a class with the parameter `n`. NAME is the class's name.
TEMPLATES = {
    "plain": """
    def time_it(self, n): work(get_cost(NAME, n))
""",
    "leaks_in_setup": """
    def prepare(self, n):
        if n > 1: STATE["factor"] = 0.1
    def time_it(self, n): work(0.01 if STATE["factor"] != 1 and n == 1 else get_cost(NAME, n))
""",
    "leaks_in_call": """
    def time_it(self, n): work(get_cost(NAME, STATE.setdefault("first", n)))
""",
    "fails_after_another": """
    def time_it(self, n):
        assert STATE.setdefault("owner", (NAME, n)) == (NAME, n)
        work(get_cost(NAME, n))
""",
    "skips_after_another": """
    def prepare(self, n):
        if STATE.setdefault("owner", (NAME, n)) != (NAME, n): raise NotImplementedError
    def time_it(self, n): work(get_cost(NAME, n))
""",
    "cold_start": """
    number, repeat, warmup_time = 1, 1, 0
    def time_it(self, n):
        if not compile_once.cache_info().currsize: work(100 * get_cost(NAME, n))
        compile_once()
""",
    "private_cache": """
    def setup_cache(self): open("effects", "w").write(repr(code.EFFECTS))
    def prepare(self, n): code.EFFECTS = eval(open("effects").read())
    def time_it(self, n): work(get_cost(NAME, n))
""",
    "fixed_path_cache": """
    def setup_cache(self): open(PATH, "w").write(repr(code.EFFECTS))
    def prepare(self, n): code.EFFECTS = eval(open(PATH).read())
    def time_it(self, n): work(get_cost(NAME, n))
""",
    "tracks_a_counter": """
    def track_it(self, n):
        STATE["calls"] = STATE.get("calls", 0) + 1
        return STATE["calls"] * get_cost(NAME, n)
""",
}
CLASS_TEMPLATE = """
class {name}:
    params = [1, 2]
    def prepare(self, n): pass
    def setup(self, n):
        skip_if_injected(NAME, n)
        self.prepare(n)
"""
# What happens to a case at the base and at the head.
EFFECTS = [(None, None)] * 3 + [(None, "doubles")] * 3
EFFECTS += [("fails", "doubles"), (None, "fails"), (None, "skips"), ("skips", "skips")]


@dataclass
class GeneratedSuite:
    """The files of two commits, and the outcome that a comparison should find for each case."""

    commits: list[dict[str, str]]  # the files of the base and of the head
    effects: dict[str, tuple]  # by case name
    edited: set[str]  # the cases that the head edits in a module that the base cannot import


def generate_suite(seed, shared_directory, uses_gpu):
    """Return two modules of three classes. `shared_directory` holds the caches at fixed paths."""
    generator, kinds = random.Random(seed), list(TEMPLATES)
    # Three consecutive seeds cover every template twice.
    kinds = generator.sample([kinds[(6 * seed + index) % len(kinds)] for index in range(6)], 6)
    suite, injected = GeneratedSuite([{}, {}], {}, set()), [{}, {}]
    for module, module_kinds in [("first", kinds[:3]), ("second", kinds[3:])]:
        header = HEADER.format(work=GPU_WORK if uses_gpu else CPU_WORK)
        imports_new = generator.random() < 0.5
        sources = [header, header + "new = code.new\n" * imports_new]
        for kind in module_kinds:
            name, is_edited = kind.title().replace("_", ""), generator.random() < 0.25
            source = (CLASS_TEMPLATE.format(name=name) + TEMPLATES[kind]).replace(
                "NAME", repr(name)
            )
            source = source.replace("PATH", repr(str(shared_directory / name)))
            sources[0] += source
            sources[1] += source.replace(".prepare(n)", ".prepare(+n)") if is_edited else source
            for n in (1, 2):
                case = f"{module}.{name}.{'track' if 'track_it' in source else 'time'}_it({n})"
                suite.effects[case] = generator.choice(EFFECTS)
                injected[0][name, n], injected[1][name, n] = suite.effects[case]
                suite.edited |= {case} if is_edited and imports_new else set()
        for files, source in zip(suite.commits, sources, strict=True):
            files[f"benchmarks/{module}.py"] = source
    for files, effects, footer in zip(suite.commits, injected, ["", "new = 1"], strict=True):
        files["code.py"] = f"EFFECTS = {effects!r}\n{footer}"
    return suite
