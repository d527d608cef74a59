"""Creates a certificate authority, and the certificates with which a fleet authenticates."""

import datetime
import os
import secrets
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from ..common.errors import InputError
from ..common.files import wrap_write_errors
from ..fleet.security import AUTHORITY_FILE, ROLES

_Key = ec.EllipticCurvePrivateKey
_PEM, _PKCS8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
_CLIENT_AUTH, _SERVER_AUTH = ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH


def write_certificates(directory: Path, days: int) -> None:
    """The authority's private key is discarded, so no further certificate can be issued."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory}: is not an empty directory, and nothing is overwritten")
    signer, issuer = _generate_key(), _create_name(f"Slipstream fleet {secrets.token_hex(4)}")

    def sign_certificate(name: x509.Name, key: _Key, *extensions: x509.ExtensionType) -> bytes:
        now = datetime.datetime.now(datetime.UTC)
        builder = x509.CertificateBuilder(
            issuer_name=issuer,
            subject_name=name,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - datetime.timedelta(days=1),  # for clock skew
            not_valid_after=now + datetime.timedelta(days=days),
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=True)
        for identifier in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        ):
            builder = builder.add_extension(identifier, critical=False)
        return builder.sign(signer, hashes.SHA256()).public_bytes(_PEM)

    ca_usage = x509.KeyUsage(*[False] * 5, True, *[False] * 3)  # type: ignore[call-arg]
    authority = sign_certificate(issuer, signer, x509.BasicConstraints(True, 0), ca_usage)
    files = {".gitignore": b"*\n", AUTHORITY_FILE: authority}
    for role in ROLES:
        key = _generate_key()
        usages = [_CLIENT_AUTH] if role == "client" else [_CLIENT_AUTH, _SERVER_AUTH]
        constraints = x509.BasicConstraints(False, None), x509.ExtendedKeyUsage(usages)
        key_pem = key.private_bytes(_PEM, _PKCS8, serialization.NoEncryption())
        files[f"{role}.pem"] = key_pem + sign_certificate(_create_name(role), key, *constraints)
    with wrap_write_errors(directory):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, content in files.items():
            with open(directory / name, "xb", opener=lambda p, f: os.open(p, f, 0o600)) as file:
                file.write(content)


def _generate_key() -> _Key:
    return ec.generate_private_key(ec.SECP256R1())


def _create_name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])
