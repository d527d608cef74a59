"""Features that third-party asv projects use. Each test combines many, since builds are slow."""

import inspect
import json
import shutil
import sys
import zipfile

import pytest

import needs
from projects import (
    NO_BUILD,
    OFFLINE,
    QUICK,
    TRACK_VALUE,
    Project,
    create_environment,
    create_project,
    install_distribution,
)

EXTENSION = """
#include <Python.h>
#include "../vendor/value.h"
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "subject"};
PyMODINIT_FUNC PyInit_subject(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "VALUE", VENDORED * SCALE + %d);
    return module;
}
"""
COMPILE = """
import os, subprocess, sys, sysconfig
flags = ["-shared", "-fPIC", "-I" + sysconfig.get_path("include"), "-DSCALE=" + os.environ["SCALE"]]
subprocess.run(["g++", *flags, "-xc", *sys.argv[1:]], check=True)
sys.exit(7)
"""
INSTALL = """
import json, shutil, sys, sysconfig
shutil.copy(sys.argv[1], sysconfig.get_path("platlib"))
json.dump(sys.argv[2:], open(sys.prefix + "/arguments.json", "w"))
"""
PLACEHOLDERS = ["project", "conf_dir", "env_name", "env_type", "env_dir", "commit", "build_dir"]
EVERY_TYPE = """
import sys, subject
def time_it(): subject.VALUE
def timeraw_import(): return "import subject"
def mem_list(): return [0] * 1000
def peakmem_list(): [0] * 1000
class Cached:
    params = ["é"]
    def setup_cache(self): return subject.VALUE
    def track_value(self, cache, letter): return cache
"""
ENVIRONMENT_SUITE = f"""
import json, os, subprocess, sys, subject
def twice_value(): return subject.VALUE
def track_script(): return int(subprocess.check_output(["show-value"]))
def track_placeholders():
    directory = os.environ["ASV_ENV_DIR"]
    assert os.path.exists(directory + "/project/native/subject.c")
    expected = [os.environ["ASV_" + name.upper()] for name in {PLACEHOLDERS}]
    return json.load(open(directory + "/arguments.json")) == expected
"""
BENCHMARK_TYPE = """
import re
from asv_runner.benchmarks._base import Benchmark
class Twice(Benchmark):
    name_regex = re.compile("^twice_")
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.type, self.unit = "twice", "things"
    def run(self, *parameters): return 2 * self.func(*parameters)
export_as_benchmark = [Twice]
"""
# A type of environment that is quick to create, since it has no packages.
PLUGIN = """
import venv
from asv.environment import Environment
class Plain(Environment):
    tool_name = "plain"
    def __init__(self, conf, python, requirements, variables):
        self._python, self._requirements = python, requirements
        super().__init__(conf, python, requirements, variables)
    def _setup(self):
        venv.create(self._path, symlinks=True)
"""
THIS_PYTHON = "{}.{}".format(*sys.version_info)


def create_remote_c_project(directory, **settings):
    """Return a C project with a submodule, and another with its suite in a subdirectory."""
    vendor, origin = Project(directory / "vendor"), Project(directory / "origin")
    vendor.commit({"value.h": "#define VENDORED 3\n"})
    relative = f"../../vendor/{vendor.path.name}"
    origin.run_git("-c", "protocol.file.allow=always", "submodule", "add", relative, "vendor")
    origin.commit({"native/subject.c": EXTENSION % 1})
    placeholders = " ".join(f"{{{name}}}" for name in PLACEHOLDERS)
    config = {
        "version": 1,
        "project": "subject",
        "repo": "https://example.invalid/subject.git",
        "repo_subdir": "native",
        "branches": ["main"],
        "build_command": "SCALE=10 return-code=0,7 python {conf_dir}/tools/compile.py "
        "subject.c -o {build_cache_dir}/subject.so",
        "install_command": [
            "in-dir=tools PATH=/bin python install.py {build_cache_dir}/subject.so " + placeholders
        ],
        "uninstall_command": ["return-code=any python -c exit(1)"],
        "benchmark_dir": "suite à moi",
        "env_dir": "../env à moi",
        "results_dir": "résultats à moi",
        "html_dir": "site à moi",
    }
    files = {
        "asv.conf.json": f"// A comment\n{json.dumps(config | settings)} /* and another */",
        "tools/compile.py": COMPILE,
        "tools/install.py": INSTALL,
        "suite à moi/__init__.py": "",
        "suite à moi/types.py": EVERY_TYPE,
        "suite à moi/around.py": ENVIRONMENT_SUITE,
    }
    project = Project(directory / "local")
    (project.path / "asv.conf.json").unlink()
    project.write_files({f"perf/{name}": text for name, text in files.items()})
    (directory / "tmp à moi").mkdir()
    project.variables |= {
        "TMPDIR": str(directory / "tmp à moi"),
        "GIT_CONFIG_COUNT": "2",
        "GIT_CONFIG_KEY_0": f"url.{origin.path}.insteadOf",
        "GIT_CONFIG_VALUE_0": config["repo"],
        "GIT_CONFIG_KEY_1": f"url.{vendor.path}.insteadOf",
        "GIT_CONFIG_VALUE_1": "https://example.invalid/vendor.git",
    }
    origin.run_git("config", "--file=.gitmodules", "submodule.vendor.url", "../vendor.git")
    origin.commit()
    return origin, project


def test_remote_c_project_supports_custom_commands_types_and_unicode_paths(tmp_path):
    needs.require_compiler()
    origin, project = create_remote_c_project(tmp_path)
    python, site_dir = create_environment(tmp_path / "base à moi", "--without-pip")
    files = {"asv_bench_twice/__init__.py": "", "asv_bench_twice/benchmarks/it.py": BENCHMARK_TYPE}
    install_distribution(site_dir, "asv_bench_twice", files)
    script = python.with_name("show-value")  # as pip writes one where the path has a space
    shebang = f"#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''\n"
    script.write_text(f"{shebang}import subject\nprint(subject.VALUE)\n")
    script.chmod(0o755)
    config = ["--config", "perf/asv.conf.json"]
    options = [*config, "-E", f"existing:{python}", *QUICK]

    assert "try --config perf/asv.conf.json" in project.run_slipstream("run", status=2).stderr
    project.run_slipstream("run", *options, "-a", "rounds=1", "-a", "repeat=1")
    values = project.read_values(*config)
    assert values.pop("types.Cached.track_value('é')") == values.pop("around.track_script") == 31
    assert (values.pop("around.twice_value"), values.pop("around.track_placeholders")) == (62, 1)
    assert len(values) == 4
    assert all(value > 0 for value in values.values())

    origin.commit({"native/subject.c": EXTENSION % 32})
    report = tmp_path / "report.json"
    project.run_slipstream(
        "compare", "main~", "main", *options, "-btwice", "--json", report, status=1
    )
    (case,) = json.loads(report.read_text())["cases"]
    assert (case["base"], case["head"], case["unit"]) == (62, 124, "things")
    project.run_slipstream("publish", *config)
    assert (project.path / "perf/site à moi/index.html").exists()


def test_matrix_applies_to_plugin_environments(tmp_path):
    suite = """
    import os, extra, benchmarks
    def track_it():
        built = open(os.environ["ASV_BUILD_DIR"] + "/built").read()
        return int(built + os.environ.get("LATE", ""))
    """
    write = "import os; open('built', 'w').write(os.environ['EARLY'] + os.environ.get('LATE', ''))"
    project = Project(tmp_path, build_command=[f'python -c "{write}"'], install_command=[])
    (tmp_path / "extra.py").touch()
    paths = {"PATH": "/bin", "ASV_PYTHONPATH": str(tmp_path)}
    project.configure(
        plugins=[".plain"],
        environment_type="plain",
        matrix={"env": {"EARLY": ["1", "2"], **paths}, "env_nobuild": {"LATE": ["5", None]}},
        exclude=[{"env": {"EARLY": "2"}}, {"env_nobuild": {"LATE": None}}],
        include=[{"python": THIS_PYTHON, "env": {"EARLY": "3", **paths}}],
    )
    (project.path / "benchmarks").rename(project.path / "elsewhere")
    (project.path / "benchmarks").symlink_to("elsewhere")
    project.commit({"plain.py": PLUGIN, "benchmarks/my-suite.py": suite})
    project.run_slipstream("run")
    results = [json.loads(p.read_text()) for p in project.path.glob("results/*/*-plain-*.json")]
    assert sorted(stored["results"]["my-suite.track_it"][0] for stored in results) == [[3], [15]]


def test_tools_and_requirements_are_installed_once_for_all_commits(tmp_path):
    """The environment lies inside the suite's directory, and is no part of the suite."""
    project = create_tool_project(
        tmp_path, f"import needed\n{TRACK_VALUE}", env_dir="benchmarks/env"
    )
    add_wheel(tmp_path, "tool", inspect.getsource(make_wheel))
    add_wheel(tmp_path, "needed", "# ASV_COMMIT")
    project.run()
    assert project.read_values() == {"suite.track_value": 1}
    shutil.rmtree(tmp_path / "wheels")
    project.commit({"README": "No code has changed."})
    assert "identical" in project.run_report("compare", "HEAD~")["text"]


def test_build_tool_may_require_a_release_of_the_project(tmp_path):
    suite = """
    import importlib.metadata, needed, subject
    def track_value():
        (only,) = importlib.metadata.distributions(name="subject")
        return subject.VALUE * int(only.version)
    """
    project = create_tool_project(tmp_path, suite)
    add_wheel(tmp_path, "tool", f"import subject\n{inspect.getsource(make_wheel)}", "subject")
    add_wheel(tmp_path, "subject", "VALUE = 99", version=0)
    add_wheel(tmp_path, "needed", "")
    project.run()
    assert project.read_values() == {"suite.track_value": 1}


def create_tool_project(directory, suite, **config):
    build = """
    import sys, tool, zipfile
    with zipfile.ZipFile(sys.argv[1] + "/subject-1-py3-none-any.whl", "w") as wheel:
        for name, text in tool.make_wheel("subject", "VALUE = 1", "needed").items():
            wheel.writestr(name, text)
    """
    project = Project(
        directory,
        suite,
        build_command=["pip install -q tool", "python make.py {build_cache_dir}"],
        install_command=["in-dir={env_dir} python -mpip install {wheel_file}"],
        **config,
    )
    project.variables |= OFFLINE | {"PIP_FIND_LINKS": str(directory / "wheels")}
    project.commit({"make.py": build})
    return project


def add_wheel(directory, name, code, requires="", version=1):
    (directory / "wheels").mkdir(exist_ok=True)
    with zipfile.ZipFile(directory / f"wheels/{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in make_wheel(name, code, requires, version).items():
            wheel.writestr(path, text)


def make_wheel(name, code, requires, version=1):
    """Return the content of a wheel."""
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        f"{name}.py": code,
        f"{info}/METADATA": metadata + (requires and f"Requires-Dist: {requires}\n"),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
    }
    return files | {f"{info}/RECORD": "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])}


def test_oldest_python_and_old_asv_runner_are_supported(tmp_path):
    """virtualenv cannot create it, and pyenv need not have it active."""
    needs.find_program("python3.7")
    suite = EVERY_TYPE.replace("subject.VALUE", "sys.version_info[1]").replace("subject", "six")
    matrix = {"asv_runner": ["0.2.1"], "pip+six": ["1.12.0"]}
    project = Project(tmp_path, suite, pythons=["3.7"], matrix=matrix, **NO_BUILD)
    requires = ["six >= 1.10", "colorama; python_version < '3.6'"]
    project.commit({"pyproject.toml": f"[build-system]\nrequires = {requires}"})
    project.run_slipstream("run", *QUICK, "-a", "rounds=1", "-a", "repeat=1")
    values = project.read_values()
    assert values["suite.Cached.track_value('é')"] == 7
    assert len(values) == 5
    assert all(value > 0 for value in values.values())
    (context,) = project.read_details()["contexts"].values()
    assert (context["method"]["asv_runner"], context["dependencies"]["six"]) == ("0.2.1", "1.12.0")


def test_a_mamba_environment_comes_from_rattler_and_conda_forge(tmp_path):
    pytest.importorskip("rattler", reason="needs py-rattler")
    suite = """
    import os, sys
    def track_python(): return sys.version_info[1]
    def track_header(): return os.path.exists(sys.prefix + "/include/zlib.h")
    """
    settings = {"environment_type": "mamba", "pythons": ["3.9"], "matrix": {"zlib": []}}
    project = create_project(tmp_path, suite, needs_packages=True, **settings)
    project.run_slipstream("run")
    expected = {"suite.track_header": 1, "suite.track_python": 9}
    assert project.read_values("-E", "mamba-py3.9-zlib") == expected


def test_conda_receives_pins_in_pip_syntax(tmp_path):
    conda = tmp_path / "conda"
    failure = "echo UnavailableChannel: $(grep -e -.six $4); echo Try again.; exit 1"
    conda.write_text(f"#!/bin/sh\n[ $1 = --version ] && exec echo conda 26.1\n{failure}\n")
    conda.chmod(0o755)
    project = create_project(tmp_path, "", environment_type="conda", matrix={"pip+six": ["1.16.0"]})
    project.variables["CONDA_EXE"] = str(conda)
    output = project.run_slipstream("run", status=3).stdout
    assert "cannot be created: UnavailableChannel: - six==1.16.0" in output


def test_conda_files_are_linked_under_layer_prefix(tmp_path):
    python, _ = create_environment(tmp_path / "base", "--without-pip")
    prefix, names = python.parents[1], ["share/data/value", "share/data/other"]
    for directory in ("conda-meta", "share/data"):
        (prefix / directory).mkdir(parents=True)
    for name in names:
        (prefix / name).write_text("4")
    (prefix / "conda-meta/data.json").write_text(json.dumps({"name": "data", "files": names}))
    suite = """
    import sys
    def track_it(): return int("".join(open(f"{sys.prefix}/share/data/{n}").read() for n in
                                       ["value", "other", "new"]))
    """
    install = [f"install code.py {{env_dir}}/share/data/{name}" for name in ("other", "new")]
    project = Project(tmp_path, suite, build_command=[], install_command=install)
    project.commit({"code.py": "1"})
    project.run_slipstream("run", "-E", f"existing:{python}")
    assert project.read_values() == {"suite.track_it": 411}
    assert [path.read_text() for path in prefix.glob("share/data/*")] == ["4", "4"]


@pytest.mark.parametrize(
    ("config", "status", "message"),
    [
        ({"environment_type": "rattler"}, 2, "`pip install py-rattler`"),
        ({"environment_type": "uv"}, 2, "`pip install uv`"),
        ({"environment_type": "conda"}, 3, "-E rattler needs no conda"),
        ({"plugins": [".absent"]}, 2, "the plugin .absent cannot be loaded"),
        ({"plugins": [".fail"], "environment_type": "plain"}, 3, "cannot be created: no solution"),
    ],
    ids=["rattler", "uv", "conda", "plugin", "solver"],
)
def test_environment_error_names_missing_tool(tmp_path, config, status, message):
    project = create_project(tmp_path, "def track_it(): return 1", **config)
    failing = PLUGIN.replace("venv.create(", "raise Exception('no solution')  # ")
    project.write_files({"fail.py": failing, "rattler.py": "raise ModuleNotFoundError"})
    (tmp_path / "git").symlink_to(shutil.which("git"))
    project.variables |= {"PATH": str(tmp_path)}
    project.variables.pop("CONDA_EXE", None)
    process = project.run_command(
        *project.build_command("run"), status=status
    )  # asv has yet to import rattler
    assert message in process.stdout + process.stderr
