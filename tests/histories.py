"""Synthetic histories, written as the result files of asv and Slipstream."""

import itertools
import json
import random
import subprocess

from projects import NO_BUILD, Project

START, HOUR = 1_700_000_000, 3600
COLUMNS = ["result", "params", "version", "started_at", "stats_ci_99_a", "stats_ci_99_b"]
COLUMNS += ["stats_number"]
ABSENT = object()


def generate_levels(*segments, noise=0.005, seed=0):
    """Return noisy values for `segments`, which are pairs of a level and a commit count."""
    rng = random.Random(repr((seed, segments)))
    return [level * rng.lognormvariate(0, noise) for level, n in segments for _ in range(n)]


def read_tree(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def switch_at_commit(number, before, after):
    return lambda commit: before if commit < number else after


def resolve_setting(setting, commit):
    return setting(commit) if callable(setting) else setting


class History(Project):
    """A project whose commit N is `hashes[N]`. Any setting of `add` may be a function of N."""

    def __init__(self, directory, commits, subject="Commit {}", **config):
        super().__init__(directory, **NO_BUILD, **config)
        self.hashes, self.suite, self.files = [], {}, {}
        self.extend("main", commits, subject=subject)

    def extend(self, branch, commits, parent=None, subject="Commit {}"):
        """Add commits, and return their numbers."""
        numbers = range(len(self.hashes), len(self.hashes) + commits)
        script = [
            f"commit refs/heads/{branch}\ncommitter T <t@example.com> {START + n * HOUR} +0000\n"
            f"data <<END\n{resolve_setting(subject, n).format(n)}\nEND\n"
            for n in numbers
        ]
        if parent is not None:
            script[0] += f"from {self.hashes[parent]}\n"
        command = ["git", "fast-import", "--quiet", "--force"]
        subprocess.run(command, cwd=self.path, input="".join(script).encode(), check=True)
        self.hashes += self.run_git("rev-list", "--reverse", f"-{commits}", branch).split()
        return numbers

    def add(self, name, values, *, params=None, commits=None, unit="seconds", **settings):
        """With `params`, `values` has a list for each case. None fails, and ABSENT was not run."""
        params = params or {}
        reprs = [[repr(value) for value in column] for column in params.values()]
        self.suite[name] = {
            "name": name,
            "unit": unit,
            "params": reprs,
            "param_names": list(params),
            "code": settings.pop("code", f"def {name.rpartition('.')[2]}(): ..."),
            **settings.pop("declared", {}),
        }
        columns = zip(*(values if params else [values]), strict=True)
        for commit, cells in zip(commits or itertools.count(), columns, strict=False):
            if ABSENT not in cells:
                resolved = {
                    key: resolve_setting(setting, commit) for key, setting in settings.items()
                }
                self._add_row(name, commit, cells, reprs, **resolved)
        return self

    def _add_row(
        self, name, commit, cells, reprs, machine="box", env="virtualenv-py3.11", **settings
    ):
        header = {
            "commit_hash": self.hashes[commit],
            "env_name": env,
            "date": (START + commit * HOUR) * 1000,
            "params": {"machine": machine, "python": "3.11", **settings.get("facts", {})},
            "python": "3.11",
            "requirements": {},
            "env_vars": {},
            "result_columns": COLUMNS,
            "results": {},
            "version": 2,
        }
        details = {"format": 1, "contexts": {}, "rows": [], "superseded": []}
        path = f"results/{machine}/{self.hashes[commit][:8]}-{env}"
        header = self.files.setdefault(f"{path}.json", header)
        key = {"benchmark": name, "version": settings.get("version", "1"), "started_at": commit}
        bounds = [[value and value * factor for value in cells] for factor in (0.985, 1.015)]
        numbers = [settings.get("number", 1)] * len(cells)
        header["results"][name] = [cells, reprs, key["version"], commit, *bounds, numbers]
        if "context" in settings or "details" in settings:
            details = self.files.setdefault(f"{path}.slipstream", details)
            details["contexts"][name] = {"gpus": [], **settings.get("context", {})}
            cases = settings.get("details") or [{}] * len(cells)
            details["rows"].append(key | {"cases": [{"context": name, **case} for case in cases]})

    def save(self):
        files = self.files | {"results/benchmarks.json": self.suite | {"version": 2}}
        self.write_files({name: json.dumps(content) for name, content in files.items()})
        self.files = {}
        return self

    def changes(self, *arguments, status=0):
        """Return the report, with each commit given by its number."""
        path = self.save().path.parent / "changes.json"
        process = self.run_slipstream("changes", *arguments, "--json", path, status=status)
        report = json.loads(path.read_text())
        for item in report["steps"] + report["alerts"]:
            for key in item.keys() & {"previous", "commit", "fixed_in"}:
                item[key] = item[key] and self.hashes.index(item[key])
        return report | {"text": process.stdout, "log": process.stderr}

    def list_steps(self, *keys):
        """Return the fields `keys` of every step, up or down."""
        return [tuple(step[key] for key in keys) for step in self.changes("--all")["steps"]]
