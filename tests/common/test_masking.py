"""No secret or home directory is stored or posted."""

import json
import logging
import operator
import os
import pickle
import random
import shlex
import string
import textwrap
from urllib.parse import quote, quote_plus

import pytest

from projects import OFFLINE_PLUGIN, create_project
from slipstream.common import masking
from slipstream.common.errors import MAX_OUTPUT_LENGTH, WorkError
from slipstream.common.masking import Masker, mask_header, mask_params
from slipstream.fleet.backends import Request
from slipstream.fleet.backends.subprocess import ExecutorProcess
from slipstream.github.report_schema import read_report

SECRET = "Zq81-LEAKED-7xk2"
SUITE = """
import os
from asv_runner.benchmarks.mark import SkipNotImplemented
TOKEN = os.environ["MODEL_TOKEN"]
def track_failing():
    print(os.environ.get("MATRIX_PASSWORD"), "https://me:LEAKED@example.org/")
    raise ValueError([TOKEN, os.path.expanduser("~/data")])
def track_skipped(): raise SkipNotImplemented(f"rejected {TOKEN}")
def track_length(source): return len(source.rpartition("/")[2])
track_length.params = [os.path.expanduser("~/a"), TOKEN, "s3://a:LEAKED@b/cc", "s3://LEAKED@b/cc"]
"""
LENGTHS = {
    "suite.track_length('~/a')": 1,
    "suite.track_length('${MODEL_TOKEN}')": len(SECRET),
    "suite.track_length('s3://***@b/cc' #de5ac0)": 2,
    "suite.track_length('s3://***@b/cc' #0c916e)": 2,
}


@pytest.fixture
def set_variables(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        masking.get_masker.cache_clear()

    yield set_all
    masking.get_masker.cache_clear()


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.unit
def test_no_part_of_a_secret_survives_quoting_wrapping_or_truncation(set_variables, seed):
    rng = random.Random(seed)
    words = ["".join(rng.choices(string.ascii_uppercase, k=10)) for _ in range(rng.randint(1, 6))]
    secret = "".join(word + rng.choice("\n'\"\\/ é%+@") for word in words).strip()
    set_variables(SERVICE_API_KEY=secret)
    encoders = [str, repr, ascii, json.dumps, shlex.quote, quote, quote_plus]
    encoders += [lambda text: repr(text.encode()), lambda text: textwrap.indent(text, "  ")]
    text = rng.choice(encoders)(rng.choice(encoders)(secret))
    reason_pad, output_pad = (n - rng.randrange(len(text)) for n in (297, MAX_OUTPUT_LENGTH))
    error = WorkError(f"{'x' * reason_pad} {text}", f"{text} {'y' * output_pad}")
    for message in (error.reason, error.output, str(error), masking.mask_message(secret[1:9])):
        assert not any(word[i : i + 3] in message for word in words for i in range(8))
        assert masking.mask_message(message) == message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:p@ss@example.org/a", "https://***@example.org/a"),
        ("https://me:pa/ss@example.org/a", "https://***@example.org/a"),
        ("git+https://abc123@example.org/a.git@v1", "git+https://***@example.org/a.git@v1"),
        ("url=https%3A%2F%2Fme%3Apass%40example.org", "url=https%3A%2F%2F***%40example.org"),
        ("/a?n=1&X-Amz-Signature=abcd12&b", "/a?n=1&X-Amz-Signature=***&b"),
        ("{'Authorization': 'Bearer abc.def'}", "{'Authorization': 'Bearer ***'}"),
        (f"token ghp_{'a' * 36}!", "token ***!"),
        ("login failed: fromIndexUrl", "login failed: ***"),
        ("pin 4711ab", "pin ***"),
        ("'/data/me/x' -I/data/me/y file:///home/you/z", "'~/x' -I~/y file://~/z"),
        (r"C:\Users\you\x %2Fdata%2Fme%2Fx", r"~\x ~%2Fx"),
        ("1 true false 1024 /run/agent.sock /dev/null Some Author", None),
        ("/data/media https://example.org/home/page ssh://git@example.org http://a:80/b@c", None),
    ],
)
@pytest.mark.unit
def test_credentials_are_masked_and_ordinary_text_is_not(text, expected):
    variables = {
        "PIP_INDEX_URL": "https://me:fromIndexUrl@example.org/simple",
        "PGPASSWORD": "4711ab",
        "USE_TOKEN": "1",
        "NO_AUTH": "true",
        "TOKENIZERS_PARALLELISM": "false",
        "TOKEN_COUNT": "1024",
        "CLOUD_CREDENTIALS": os.devnull,
        "SSH_AUTH_SOCK": "/run/agent.sock",
        "GIT_AUTHOR_NAME": "Some Author",
    }
    assert Masker(variables.items(), ["/data/me"]).mask_message(text) == (expected or text)


@pytest.mark.unit
def test_masked_parameters_are_distinct_and_independent_of_order(set_variables):
    set_variables(POSTGRES_PASSWORD="postgres")
    values = ["'/home/a/x'", "'/home/b/x'", "'~/x'", "'postgres'", "'/home/index'"]
    (masked,) = mask_params([values])
    assert [name.partition(" #")[0] for name in masked] == ["'~/x'", "'~/x'", *values[2:]]
    assert len(set(masked)) == len(values)
    assert mask_params([["'/home/0/x'", *values]])[0][1:] == masked
    assert mask_params([values[::-1], masked]) == [masked[::-1], masked]


@pytest.mark.unit
def test_ordinary_parameters_keep_their_names_and_random_values_do_not(set_variables):
    set_variables(SORT_KEY="customer_id", EOS_TOKEN="<|endoftext|>", SSHPASS="Zq8vT3kLm9Xw")
    ordinary = ["'customer_id'", "'<|endoftext|>'", "'/items?key=name'", "'docker://ubuntu@sha256'"]
    assert mask_params([[*ordinary, "'Zq8vT3kLm9Xw'"]]) == [[*ordinary, "'${SSHPASS}'"]]


@pytest.mark.unit
def test_requirement_credentials_are_masked_in_environment_name():
    requirements = {"pip+git+https://me:LEAKED@example.org/a.git": ""}
    name = "virtualenv-py3.11-pip+git+https___me_LEAKED@example.org_a.git"
    masked = mask_header({"env_name": name, "requirements": requirements, "params": requirements})
    assert "LEAKED" not in str(masked) and masked["env_name"].endswith("@example.org_a.git")
    assert mask_header(masked) == masked


def test_executor_masks_secrets_of_its_host():
    variables = os.environ | {"WORKER_TOKEN": SECRET}
    process, messages = ExecutorProcess(60, logging.WARNING, variables), []
    process.run_request(pickle.dumps(Request(operator.attrgetter(SECRET))), messages.extend)
    process.start_shutdown().join()
    assert b"has no attribute '***'" in messages[-1] and b"LEAKED" not in messages[-1]


@pytest.mark.unit
def test_a_report_is_masked_before_it_is_posted(set_variables, tmp_path):
    set_variables(MODEL_TOKEN=SECRET, CACHE_KEY="a" * 40)
    case = {"name": f"f('{SECRET}')", "verdict": "failed", "reason": SECRET[:11]}
    path = tmp_path / "report.json"
    path.write_text(json.dumps({"base": "a" * 40, "head": "b" * 40, "cases": [case]}))
    assert "LEAKED" not in str(report := read_report(path)) and report["base"] == "a" * 40


def publish_and_push(project, tmp_path):
    """Return all that the site and the results branch hold."""
    project.run_git("init", "--bare", tmp_path / "remote")
    project.run_git("remote", "add", "origin", tmp_path / "remote")
    project.run_slipstream("publish")
    project.run_slipstream("results", "push")
    site = "".join(path.read_text() for path in project.path.glob("html/data/*"))
    return site + project.run_git("log", "-p", "origin/slipstream-results")


def test_run_stores_no_secret_and_case_names_are_stable_under_rotation(tmp_path):
    project = create_project(tmp_path, SUITE.replace("LEAKED", 'LEAK" "ED'))
    project.variables["MODEL_TOKEN"] = SECRET
    project.run(status=3)
    assert project.read_values().items() >= LENGTHS.items()
    cases = project.show_cases()
    assert cases["suite.track_failing"]["reason"] == "ValueError: ['***', '~/data']"
    assert cases["suite.track_skipped"]["reason"] == "rejected ***"
    stored = "".join(path.read_text() for path in project.path.glob("results/**/*.*"))
    project.variables["MODEL_TOKEN"] = SECRET[::-1]
    assert "Nothing to do" in project.run()
    text = stored + publish_and_push(project, tmp_path)
    assert "LEAKED" not in text and f"{tmp_path}/" not in text


def test_matrix_secrets_are_masked_in_names_and_messages(tmp_path):
    matrix = {"env_nobuild": {"MATRIX_PASSWORD": ["1-LEAKED", "2-LEAKED"]}}
    suite = "import os\ndef track_it(): raise KeyError(os.environ['MATRIX_PASSWORD'])"
    project = create_project(tmp_path, suite, matrix=matrix, environment_type="offline")
    project.configure(plugins=[".offline"])
    project.write_files({"offline.py": OFFLINE_PLUGIN})
    output = project.run_slipstream("run", status=3).stdout
    names = [path.stem[9:] for path in project.path.glob("results/*/*-offline*.json")]
    assert len(names) == 2 and "KeyError: '***'" in output
    assert "Nothing to do" in project.run_slipstream("run", "-E", names[0]).stdout
    assert "LEAKED" not in output + publish_and_push(project, tmp_path)


def test_results_of_an_earlier_release_are_masked_when_shared(tmp_path):
    project = create_project(tmp_path, SUITE)
    project.variables["MODEL_TOKEN"] = SECRET
    project.run(status=3)
    project.run("--force", status=3)
    for path in list(project.path.glob("results/*/*-existing*")):
        text = path.read_text().replace("${MODEL_TOKEN}", SECRET).replace("'***'", SECRET[:11])
        text = text.replace("'~/", f"'{tmp_path}/")
        text = text.replace("existing-", "existing-KEYan0therLEAKED-")
        path.write_text(text.replace('"env_vars":{}', '"env_vars":{"KEY":"an0therLEAKED"}'))
        path.rename(path.with_name(path.name.replace("existing-", "existing-KEYan0therLEAKED-")))
    assert project.read_values().items() >= LENGTHS.items()
    text = publish_and_push(project, tmp_path)
    assert "LEAKED" not in text and f"{tmp_path}/" not in text
    assert text.count("ValueError: [***, '~/data']") >= 3  # on the site, stored and superseded
