"""asv's environments. They hold the dependencies; commits are installed in layers above them."""

import contextlib
import functools
import io
import json
import logging
import logging.handlers
import os
import shlex
import sys
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import asv.config
import asv.environment
import asv.util
from asv.plugin_manager import plugin_manager
from packaging.version import Version

from ..common.errors import WorkError, shorten_message
from ..common.files import lock_directory
from ..common.masking import MASK_PREFIX, mask_header
from .asv_patches import add_install_hint, create_environment
from .commands import extract_cause, get_clean_variables, hide_credentials
from .config import Config
from .wheels import unpack_pip

logger = logging.getLogger(__name__)

_DESCRIBE_SCRIPT = """
import json, platform, site
user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
print(json.dumps([platform.python_version(), user + site.getsitepackages()]))
"""


@dataclass(frozen=True)
class Interpreter:
    """The Python interpreter of a created environment."""

    executable: Path
    version: str
    site_dirs: tuple[Path, ...]
    fallback_pip: Path | None  # an unpacked pip, if the environment has none


class Environment:
    """One cell of the config's matrix, or what `-E` names."""

    def __init__(self, config: Config, asv_env: Any) -> None:
        self.config = config
        self._asv_env = asv_env
        self.kind: str = asv_env.tool_name
        self.python: str = asv_env.python
        self.requirements: dict[str, str] = asv_env.requirements
        self.variables: dict[str, str] = asv_env.env_vars
        self.build_variables: dict[str, str] = asv_env.build_env_vars
        self.header = _get_header(asv_env)
        self.name: str = self.header["env_name"]

    def ensure_created(self) -> Interpreter:
        """Create the environment, unless Slipstream or stock asv already has."""
        logger.info("preparing the environment %s", self.name)
        is_existing = self.kind == "existing"
        variables = get_clean_variables() | ({} if is_existing else {"PYTHONNOUSERSITE": "1"})
        try:
            with lock_directory(self.config.cache_dir / "creating"), _enter_asv(self.config):
                create_environment(asv_env := self._asv_env)
                python = asv_env.python if is_existing else asv_env.find_executable("python")
                reply = asv.util.check_output([python, "-E", "-c", _DESCRIBE_SCRIPT], env=variables)
        except asv.util.ProcessError as error:
            output = f"$ {shlex.join(error.args)}\n{error.stdout}{error.stderr}"
            raise WorkError(extract_cause(output), output) from error
        except Exception as error:  # each tool, and each plugin, has exceptions of its own
            text = str(error).strip()
            output = "" if shorten_message(text) == text else text
            raise WorkError(add_install_hint(text), output) from error
        version, directories = json.loads(reply.splitlines()[-1])
        if Version(version.rstrip("+")) < Version("3.7"):
            raise WorkError(f"it has Python {version}, and asv_runner needs 3.7 or newer")
        existing = filter(Path.is_dir, map(Path, directories))
        site_dirs = dict.fromkeys(path.resolve() for path in existing)
        fallback_pip = None
        if not any((directory / "pip").exists() for directory in site_dirs):
            with lock_directory(self.config.cache_dir / "creating"):
                fallback_pip = unpack_pip(version, self.config.cache_dir)
        return Interpreter(Path(python), version, tuple(site_dirs), fallback_pip)


def load_environments(
    config: Config, specs: Sequence[str], quiet: bool = False
) -> list[Environment]:
    """Return the environments that `-E` selects, or all that the config describes."""
    environments: dict[str, Environment] = {}
    for spec in specs or [""]:
        available, errors = _query_asv(config, [_resolve_interpreter_path(spec)] if spec else [])
        if not available:
            cause = errors[-1] if errors else "the matrix excludes them all"
            option = f" for -E {spec}" if spec else ""
            raise config.create_error(f"no environment is available{option}: {cause}")
        # With -E, asv also warns about configured environments that were not selected.
        for error in [] if spec or quiet else errors:
            logger.warning(error)
        environments |= {env.name: env for env in (Environment(config, e) for e in available)}
    return list(environments.values())


def list_unavailable_pythons(config: Config, available: Iterable[Environment]) -> list[str]:
    """Return each of the config's Pythons that has environments, none of which is `available`."""
    pythons = {environment.python for environment in available}
    with _enter_asv(config):
        conf = _get_asv_config(config)
        cells = asv.environment.iter_matrix(conf.environment_type, conf.pythons, conf)
        configured = {cell["python", None] for cell in cells}
    return [] if config["environment_type"] == "existing" else sorted(configured - pythons)


def _get_asv_config(config: Config) -> Any:
    settings = {key: value for key, value in config.settings.items() if value is not None}
    settings |= {"env_dir": str(config.get_directory("env_dir")), "branches": [None]}
    return asv.config.Config.from_json(settings)


def _get_header(asv_env: Any) -> dict[str, Any]:
    """Return the masked fields that describe an asv environment in a result file."""
    header = {key: getattr(asv_env, key) for key in ("python", "requirements", "env_vars")}
    return mask_header({"env_name": asv_env.name, **header})


def _query_asv(config: Config, specs: list[str]) -> tuple[list[Any], list[str]]:
    """Return asv's environment objects for `specs`, and the reasons for any that it skipped."""
    with _enter_asv(config) as records:
        for plugin in config["plugins"]:
            try:
                plugin_manager.import_plugin(plugin)
            except Exception as error:
                cause = f"the plugin {plugin} cannot be loaded: {error!r}"
                raise config.create_error(cause) from error
        try:
            conf = _get_asv_config(config)
            # asv does not know the masked name of an environment whose matrix holds a secret.
            get_environments = functools.partial(asv.environment.get_environments, conf)
            configured = get_environments([]) if MASK_PREFIX in str(specs) else []
            names = {_get_header(asv_env)["env_name"]: asv_env.name for asv_env in configured}
            available = list(get_environments([names.get(spec, spec) for spec in specs]))
        except tomllib.TOMLDecodeError as error:
            cause = f"the pyproject.toml beside it is not valid: {error}"
            raise config.create_error(cause) from error
        except (Exception, asv.environment.EnvironmentUnavailable) as error:
            # asv does not check the matrix, so a mistake in it can raise anything.
            cause = f"its matrix or environments are not usable: {error}"
            raise config.create_error(cause) from error
    errors = (add_install_hint(record.getMessage() or "no such Python") for record in records)
    return available, list(dict.fromkeys(errors))


def _resolve_interpreter_path(spec: str) -> str:
    """asv changes directory before it looks for an interpreter."""
    kind, _, python = spec.partition(":")
    return f"{kind}:{Path(python).absolute()}" if kind == "existing" and "/" in python else spec


@contextlib.contextmanager
def _enter_asv(config: Config) -> Iterator[list[logging.LogRecord]]:
    """Run asv's code in the config's directory, as it expects, and capture its log records."""
    handler = logging.handlers.BufferingHandler(sys.maxsize)
    handler.setLevel(logging.WARNING)
    logging.getLogger().addHandler(handler)
    original_path = os.environ.get("PATH", os.defpath)
    # `pip install uv` puts uv in this interpreter's directory.
    os.environ["PATH"] = os.pathsep.join([original_path, os.path.dirname(sys.executable)])
    discard_stdout = contextlib.redirect_stdout(io.StringIO())
    try:
        with contextlib.chdir(config.path.parent), discard_stdout, hide_credentials():
            yield handler.buffer
    finally:
        os.environ["PATH"] = original_path
        logging.getLogger().removeHandler(handler)
