"""The file itself: a zip archive of JSON records, safetensors numbers and skops estimators."""

import io
import json
import os
import zipfile
import zlib
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch

from sroml.core.errors import InputError
from sroml.core.files import as_path, writable_path, write_atomically
from sroml.storage.names import match
from sroml.storage.reading import Reader
from sroml.storage.writing import Writer

FORMAT = 2
MOST_BYTES = 16 * 2**30
_MALFORMED = (
    zipfile.BadZipFile,
    zlib.error,
    safetensors.SafetensorError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    EOFError,
    ImportError,
    RuntimeError,
)


def save(obj: Any, path: str | os.PathLike[str]) -> Path:
    """Write any sroml object, or a list or dict of them, to one file. Returns its path.

    The file holds data only. Your own functions and classes are recorded by name, and `load` asks for
    them. The content is read back before it is written, so what `save` accepts will load. If anything
    fails, a file already at `path` is left as it was.
    """
    path, writer = writable_path(path, "sr.save(obj, path)"), Writer()
    try:
        content = _pack(writer, writer.write(obj, "the object"))
        _unpack(io.BytesIO(content), path, (), writer.callables)
    except InputError:
        raise
    except _MALFORMED as error:
        raise InputError(
            f"This {type(obj).__name__} holds something that would not load again "
            f"({type(error).__name__}: {error}). Keep it out of the object, or convert it to plain data."
        ) from error
    write_atomically(path.resolve(), content)
    return path


def load(path: str | os.PathLike[str], /, *code: Any, **named: Any) -> Any:
    """Read a file that `save` wrote. It holds no code, so only what you hand over can run.

    Hand back any functions and classes of your own that the object used: `sr.load(path, my_loss, MyNet)`.
    If one is missing, the error gives the keyword for it, which also serves for a lambda or a new name.
    Tensors come back on the CPU.
    """
    path = as_path(path, "sr.load(path)")
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r} to load; check the path.")
    try:
        return _unpack(path, path, code, named)
    except InputError:
        raise
    except _MALFORMED as error:
        raise InputError(
            f"{str(path)!r} is truncated or damaged, or was not written by sr.save "
            f"({type(error).__name__}: {error}). Copy it or save it again."
        ) from error


def _pack(writer: Writer, root: Any) -> bytes:
    manifest = {"format": FORMAT, "sroml": version("sroml"), "code": writer.code, "root": root}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", json.dumps(manifest, indent=1))
        archive.writestr("records.json", json.dumps(writer.records, separators=(",", ":"), allow_nan=False))
        archive.writestr("numbers.safetensors", safetensors.torch.save(writer.tensors), compresslevel=1)
        for place, estimator in writer.estimators.items():
            archive.writestr(f"{place}.skops", estimator)
    return content.getvalue()


def _unpack(source: Path | io.BytesIO, path: Path, code: tuple[Any, ...], named: dict[str, Any]) -> Any:
    with zipfile.ZipFile(source) as archive:
        manifest = _manifest(archive, path)
        reader = Reader(
            json.loads(archive.read("records.json")),
            safetensors.torch.load(archive.read("numbers.safetensors")),
            lambda place: archive.read(f"{place}.skops"),
            match(manifest["code"], code, named),
            manifest["format"],
        )
        return reader.read(manifest["root"])


def _manifest(archive: zipfile.ZipFile, path: Path) -> dict[str, Any]:
    if (size := sum(member.file_size for member in archive.infolist())) > MOST_BYTES:
        raise InputError(f"{str(path)!r} unpacks to {size:,} bytes, and the limit is {MOST_BYTES:,}.")
    manifest = json.loads(archive.read("manifest.json"))
    if manifest["format"] > FORMAT:
        raise InputError(
            f"{str(path)!r} is in format {manifest['format']}, from a newer version of sroml "
            f"({manifest.get('sroml')}). This one reads up to format {FORMAT}; upgrade sroml."
        )
    return manifest
