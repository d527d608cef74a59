"""Runs a repository's workflow files against a bare remote, faking only what GitHub provides."""

import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field

import yaml

import warm
from fakes.github import BOT, REPOSITORY

_TOKENS = re.compile(r"'[^']*'|&&|\|\||!=|!|[\w.-]+\(?")
_OPERATORS = {"&&": " and ", "||": " or ", "!": " not "}
_run_ids = itertools.count(1)


def evaluate_expression(expression, contexts, has_failed=False):
    """Evaluate a GitHub Actions expression by translating it to Python."""

    def translate_token(match):
        token = match[0]
        is_name = token[0].isalpha() and not token.endswith("(")
        return f"get_context({token!r})" if is_name else _OPERATORS.get(token, token)

    def get_context(name):
        value = contexts
        for key in name.split("."):
            value = value.get(key, "") if isinstance(value, dict) else ""
        return value

    functions = {
        "get_context": get_context,
        "fromJSON": json.loads,
        "toJSON": lambda value: json.dumps(value, indent=2),
        "always": lambda: True,
        "cancelled": lambda: False,
    }
    source = re.sub(r"^\$\{\{|\}\}$", "", expression.strip())
    if has_failed and not re.search(r"(always|cancelled)\(\)", source):
        return False
    return eval(f"({_TOKENS.sub(translate_token, source)})", functions)


def expand_expressions(mapping, contexts):
    def expand_text(text):
        return re.sub(
            r"\$\{\{.*?\}\}", lambda match: str(evaluate_expression(match[0], contexts)), str(text)
        )

    return {name: expand_text(value) for name, value in (mapping or {}).items()}


@dataclass
class WorkflowRun:
    """The results, summaries, artifacts and log of one workflow run."""

    id: int
    results: dict = field(default_factory=dict)  # by job
    runners: dict = field(default_factory=dict)
    summaries: dict = field(default_factory=dict)
    artifacts: dict = field(default_factory=dict)
    log: str = ""


class FakeActions:
    """Runs `run` steps in a shell, and each `uses` step with the `_fake_` method of its name."""

    def __init__(self, directory, remote, github, python, variables):
        self.directory, self.remote, self.github, self.python = directory, remote, github, python
        self.environment = {k: v for k, v in variables.items() if not k.startswith("GITHUB_")}
        self.variables, self.runs, self.caches = {}, {}, {}
        self.site = None

    def run_workflow(
        self, name, event_name, event=None, ref="refs/heads/main", *, tip=None, is_fork=False
    ):
        """`tip` overrides the main branch's commit at checkout, to simulate a later push."""
        text = self._run_git(self.remote, "show", f"{ref}:.github/workflows/slipstream-{name}.yml")
        workflow, run = yaml.safe_load(text), WorkflowRun(next(_run_ids))
        assert event_name in workflow[True]  # YAML parses the key `on` as True
        self.runs[run.id] = run
        github = {"event_name": event_name, "event": event or {}, "ref": ref}
        github |= {
            "sha": self._run_git(self.remote, "rev-parse", ref),
            "run_id": run.id,
            "tip": tip,
        }
        contexts = {
            "github": github | {"run_attempt": 1},
            "vars": {} if is_fork else self.variables,
        }
        finished = {}
        for key, job in workflow["jobs"].items():
            needs = job.get("needs", [])
            job_contexts = contexts | {"needs": {n: finished[n] for n in _to_list(needs)}}
            has_failed = any(need["result"] != "success" for need in job_contexts["needs"].values())
            finished[key] = {"result": "skipped"}
            if evaluate_expression(job.get("if", "1"), job_contexts, has_failed):
                job = job | {
                    "env": workflow["env"] | job.get("env", {}),
                    "key": key,
                    "is_fork": is_fork,
                }
                matrix = job.get("strategy", {}).get("matrix", {"runner": "'a'"})
                results = [
                    self._run_job(
                        run,
                        job,
                        job_contexts | {"matrix": {"runner": r}, "strategy": {"job-index": i}},
                    )
                    for i, r in enumerate(evaluate_expression(matrix["runner"], job_contexts))
                ]
                finished[key] = min(results, key=lambda result: result["result"])
            run.results[key] = finished[key]["result"]
        return run

    def _run_job(self, run, job, contexts):
        home = self.directory / f"{run.id}-{job['key']}-{contexts['strategy']['job-index']}"
        for name in ("work", "temp"):
            (home / name).mkdir(parents=True)
        (home / "event.json").write_text(json.dumps(contexts["github"]["event"]))
        token = f"ghs_{home.name}"
        granted = (
            dict.fromkeys(job["permissions"], "read") if job["is_fork"] else job["permissions"]
        )
        self.github.accounts[token] = BOT, granted
        contexts |= {"runner": {"temp": home / "temp"}, "steps": {}}
        contexts["github"] = contexts["github"] | {"token": token}
        run.runners.setdefault(job["key"], []).append(
            expand_expressions({"on": job["runs-on"]}, contexts)["on"]
        )
        has_failed = False
        for step in job["steps"]:
            if evaluate_expression(step.get("if", "1"), contexts, has_failed):
                if "run" in step:
                    variables = expand_expressions(job["env"] | step.get("env", {}), contexts)
                    status, outputs = self._run_shell_step(run, step, home, variables, contexts)
                    has_failed |= status != 0
                else:
                    action = re.sub(r"\W", "_", re.search(r"actions/(.*)@", step["uses"])[1])
                    inputs = expand_expressions(step.get("with"), contexts)
                    outputs = getattr(self, f"_fake_{action}")(run, inputs, home, contexts) or {}
                contexts["steps"][step.get("id")] = {"outputs": outputs}
        if (home / "summary").exists():
            run.summaries[job["key"]] = (home / "summary").read_text()
        outputs = expand_expressions(job.get("outputs"), contexts)
        return {"result": "failure" if has_failed else "success", "outputs": outputs}

    def _run_shell_step(self, run, step, home, variables, contexts):
        if step.get("name") == "Install Slipstream":  # really needs a package index and a minute
            program = home / "work/.slipstream/bin/slipstream"
            program.parent.mkdir(parents=True)
            command = shlex.join(warm.build_command(self.python, self.environment))
            program.write_text(f'#!/bin/sh\nexec {command} "$@"')
            program.chmod(0o755)
            return 0, {}
        (home / "output").write_text("")
        variables |= self.github.variables | {
            "GITHUB_EVENT_NAME": contexts["github"]["event_name"],
            "GITHUB_EVENT_PATH": str(home / "event.json"),
            "GITHUB_OUTPUT": str(home / "output"),
            "GITHUB_STEP_SUMMARY": str(home / "summary"),
            "RUNNER_TEMP": str(home / "temp"),
            "HOME": str(home),
        }
        # Use a script file, as GitHub does: with -c, bash would exec the command by itself.
        (home / "step.sh").write_text(step["run"])
        process = subprocess.run(
            ["sh", "-c", 'STEP_PROCESS=$$ exec bash -e "$0"', home / "step.sh"],
            cwd=home / "work",
            env=self.environment | variables,
            capture_output=True,
            text=True,
            timeout=300,
        )
        run.log += f"$ {step['run']}\n{process.stdout}{process.stderr}"
        assert "Traceback" not in process.stderr and "ghs_" not in run.log, run.log
        lines = (home / "output").read_text().splitlines()
        return process.returncode, dict(line.split("=", 1) for line in lines)

    def _fake_checkout(self, run, inputs, home, contexts):
        work, ref, commit = home / "work", contexts["github"]["ref"], contexts["github"]["sha"]
        if "ref" in inputs:
            ref = f"refs/heads/{inputs['ref']}"
            commit = contexts["github"]["tip"] or self._run_git(self.remote, "rev-parse", ref)
        local_ref = re.sub("^refs/(heads/)?", "refs/remotes/origin/", ref)
        self._run_git(work, "init")
        self._run_git(work, "remote", "add", "origin", self.remote.as_uri())
        if is_full_clone := inputs.get("fetch-depth") == "0":
            self._run_git(work, "fetch", "origin")
        self._run_git(
            work, "fetch", *["--depth=1"] * (not is_full_clone), "origin", f"+{commit}:{local_ref}"
        )
        branch = ["-B", ref.removeprefix("refs/heads/")] if ref.startswith("refs/heads/") else []
        self._run_git(work, "checkout", *branch, local_ref)

    def _fake_setup_python(self, *arguments):
        pass

    def _fake_upload_artifact(self, run, inputs, *rest):
        run.artifacts[inputs["name"]] = inputs["path"]

    def _fake_download_artifact(self, run, inputs, *rest):
        source = self.runs[int(inputs["run-id"])] if "run-id" in inputs else run
        for name, path in source.artifacts.items():
            if name.startswith(inputs["pattern"].rstrip("*")):
                _copy_directory(path, inputs["path"])

    def _fake_cache_save(self, run, inputs, *rest):
        self.caches[inputs["key"]] = inputs["path"]

    def _fake_cache_restore(self, run, inputs, *rest):
        for key in reversed(self.caches):
            if key.startswith(inputs["restore-keys"]):
                _copy_directory(self.caches[key], inputs["path"])
                return {"cache-matched-key": key}
        return {}

    def _fake_upload_pages_artifact(self, run, inputs, *rest):
        run.artifacts[inputs["name"]] = inputs["path"]

    def _fake_deploy_pages(self, run, inputs, *rest):
        self.site = run.artifacts[inputs["artifact_name"]]

    def _run_git(self, directory, *arguments):
        command = ["git", "-C", directory, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def run_pull_request(self, number, label=None, changes=None):
        """Run the pull request workflow, and then the comment workflow that it triggers."""
        pull = self.github.pulls[number]
        event = {"pull_request": pull} | ({"label": {"name": label}} if label else {})
        event |= {"changes": changes} if changes else {}
        is_fork = pull["head"]["repo"]["full_name"] != REPOSITORY
        ref = f"refs/pull/{number}/merge"
        run = self.run_workflow("pull-request", "pull_request", event, ref, is_fork=is_fork)
        return run, self.run_comment_workflow(run, pull["head"])

    def run_comment_workflow(self, run, head):
        event = {"id": run.id, "event": "pull_request", "conclusion": min(run.results.values())}
        event |= {"head_sha": head["sha"], "head_branch": head["ref"], "pull_requests": []}
        event |= {"head_repository": head["repo"]}
        if event["conclusion"] == "skipped" and "success" in run.results.values():
            event["conclusion"] = "success"
        return self.run_workflow("comment", "workflow_run", {"workflow_run": event})


def _to_list(value):
    return [value] if isinstance(value, str) else value


def _copy_directory(source, target):
    if os.path.isdir(source):
        shutil.copytree(source, target, dirs_exist_ok=True)
