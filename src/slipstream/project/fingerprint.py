"""Hashes the files that a build installed, to recognise identical builds of two commits."""

import hashlib
import io
import os
from pathlib import Path

from ..common.files import compute_digest

_SYMBOL_SECTIONS = (".symtab", ".strtab")
_DEBUG_SECTIONS = (".debug", ".zdebug", ".gnu_debuglink", ".note.gnu.build-id", *_SYMBOL_SECTIONS)


def list_files(prefix: Path) -> set[Path]:
    """Return the files and links of a layer, without following any link."""
    paths = (Path(root, name) for root, dirs, files in os.walk(prefix) for name in dirs + files)
    return {path for path in paths if path.is_symlink() or not path.is_dir()}


def compute_fingerprint(installed: set[Path], prefix: Path) -> str | None:
    """Hash the `installed` files, or return None if the code is elsewhere (editable install)."""
    build_name = os.fsencode(prefix.parent.name)
    prefix_path, parts = build_name + b"/" + os.fsencode(prefix.name), []
    for path in sorted(filter(_affects_behavior, installed)):
        if path.is_symlink() or path.suffix in (".pth", ".egg-link"):
            return None
        content = _strip_debug_information(path.read_bytes())
        content = content.replace(prefix_path, b"")  # as in a script's shebang
        if build_name in content:
            return None
        # The size of a binary is a common `track_` value, and includes its debug information.
        size = path.stat().st_size
        parts.append([path.relative_to(prefix), (size, hashlib.sha256(content).hexdigest())])
    # Metadata alone would mean that the code went somewhere else.
    return compute_digest(parts) if any("-info/" not in str(path) for path, _ in parts) else None


def _affects_behavior(path: Path) -> bool:
    """Of the metadata, which embeds the README, only the entry points and the version count."""
    if any(part.endswith((".dist-info", ".egg-info")) for part in path.parts[-3:-1]):
        return path.name in ("entry_points.txt", "INSTALLER")  # whose directory names the version
    return path.parent.name != "__pycache__"


def _strip_debug_information(binary: bytes) -> bytes:
    """Remove an ELF file's debug sections and build id, which depend on the build directory."""
    if not binary.startswith(b"\x7fELF"):
        return binary
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        elf = ELFFile(io.BytesIO(binary))
        if elf["e_type"] not in ("ET_DYN", "ET_EXEC") or elf["e_machine"] == "EM_CUDA":
            return binary
        spans = []
        for section in elf.iter_sections():
            size = 0 if section["sh_type"] == "SHT_NOBITS" else section["sh_size"]
            spans.append((section["sh_offset"], section["sh_offset"] + size, section.name))
        table_end = elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"]
    except ELFError:
        return binary
    code = [binary[start:end] for start, end, name in spans if not name.startswith(_DEBUG_SECTIONS)]
    return b"".join(code) + binary[max([table_end, *(end for _, end, _ in spans)]) :]
