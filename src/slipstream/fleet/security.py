"""Addresses and mutual TLS. A worker runs whatever it is sent, so only loopback may omit TLS."""

import asyncio
import datetime
import ipaddress
import ssl
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509
from distributed import Security
from distributed.comm import connect

from ..common.errors import InputError, shorten_message

DEFAULT_PORT = 8786
AUTHORITY_FILE = "authority.pem"
ROLES = "scheduler", "worker", "client"
_HELP = "see `slipstream certificates`"
TLS_REQUIRED = f"is beyond loopback, which needs --certificates; {_HELP}"


def is_loopback(host: str) -> bool:
    """Names other than localhost are not resolved, since their address could change later."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_address(address: str, default_port: int = DEFAULT_PORT) -> tuple[str, int]:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme not in ("", "tcp", "tls") or parts.path.strip("/") or "@" in address:
            raise ValueError
        return parts.hostname or "0.0.0.0", default_port if parts.port is None else parts.port
    except ValueError:
        raise InputError(f"{address}: is not an address, such as tls://host:8786") from None


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def normalize_address(address: str, certificates: Path | None) -> str:
    scheme = address.partition("://")[0] if "://" in address else "tls" if certificates else "tcp"
    return f"{scheme.lower()}://{format_address(*parse_address(address))}"


def load_security(role: str, address: str, certificates: Path | None) -> Security:
    """Without `certificates`, a tls:// address uses those of Dask's configuration."""
    if address.startswith("tcp://"):
        if not is_loopback(parse_address(address)[0]):
            hint = "is beyond loopback, so it must be tls://" if certificates else TLS_REQUIRED
            raise InputError(f"{address}: {hint}")
        return Security(require_encryption=False)
    files = {}
    if certificates:
        role_file = str(certificates / f"{role}.pem")
        files = {"tls_ca_file": str(certificates / AUTHORITY_FILE), f"tls_{role}_cert": role_file}
        files[f"tls_{role}_key"] = role_file
        for path in map(Path, files.values()):
            if not path.is_file():
                raise InputError(f"{path}: is missing; {_HELP}")
    security = Security(require_encryption=True, **files)
    try:
        context = security.get_connection_args(role)["ssl_context"]
    except OSError as error:
        source = certificates or "Dask's configuration"
        cause = f"{role}.pem or {AUTHORITY_FILE} cannot be used: {error.strerror}"
        raise InputError(f"{source}: {cause}") from error
    if context is None:
        raise InputError(f"{address}: needs --certificates; {_HELP}")
    if certificates:
        expiry = x509.load_pem_x509_certificate(Path(role_file).read_bytes()).not_valid_after_utc
        if expiry < datetime.datetime.now(datetime.UTC):
            raise InputError(f"{role_file}: expired on {expiry:%Y-%m-%d}; {_HELP}")
    return security


async def check_reachable(address: str, security: Security, role: str, timeout: float) -> None:
    """Raise OSError unless Dask answers at `address`. Dask's own handshake has no timeout."""
    connecting = connect(address, timeout=timeout, **security.get_connection_args(role))
    try:
        await (await asyncio.wait_for(connecting, timeout + 2)).close()
    except TimeoutError:
        raise OSError("the port is open, but no scheduler answers") from None


def explain_connection_error(error: BaseException) -> str:
    causes = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
    if ssl_error := next((cause for cause in causes if isinstance(cause, ssl.SSLError)), None):
        detail = getattr(ssl_error, "verify_message", None) or ssl_error.reason or "no handshake"
        return f"TLS failed ({detail}); both ends need files from one `slipstream certificates`"
    if any(isinstance(cause, ConnectionRefusedError) for cause in causes):
        return "no scheduler listens there"
    if "closed" in str(causes).lower():
        return "the scheduler closed the connection; it may need other certificates"
    return f"cannot be reached: {shorten_message(str(causes[-1]) or str(error))}"
