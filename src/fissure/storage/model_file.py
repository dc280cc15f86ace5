"""Save a result as versioned JSON, and load it without running any code."""

import hashlib
import json
import pkgutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

import fissure
from fissure import limits
from fissure.errors import LimitError, ModelFileError
from fissure.models.base import State
from fissure.runtime.files import FilePath, atomic_write
from fissure.storage.consistency import check_tree
from fissure.storage.parts import ModelFile
from fissure.storage.values import stored, untagged
from fissure.tree.privacy import without_unused_levels
from fissure.tree.records import FirmRecord, ModelTreeRecord, TreeRecord

FORMAT_VERSION = 2

# The envelope of each kind of file, whose format is "fissure-" and the kind.
_ENVELOPES = {
    "tree": "fissure.storage.parts:ModelFile",
    "breaks": "fissure.storage.breaks:BreaksFile",
    "forest": "fissure.storage.forests:ForestFile",
    "search": "fissure.storage.searches:SearchFile",
}

_FIX = "Restore it from a copy, or fit and save it again."


def save_tree(tree: TreeRecord, path: FilePath, *, baseline: bool = False) -> None:
    """Write a tree, as `storable` leaves it."""
    save_record("tree", storable(tree, baseline=baseline), path)


def storable(tree: TreeRecord, *, baseline: bool = False) -> Any:
    """Return what a file keeps of a tree. Without `baseline`, no state that gives rows away."""
    tree = without_unused_levels(tree)
    if not (baseline or isinstance(tree, FirmRecord)) and (shared := tree.specification.shared):
        if n_alone := sum(int((term.sizes <= 1).sum()) for term in shared.random_terms):
            warnings.warn(
                f"The file leaves out the effects of clusters of one row ({n_alone:,}), which "
                "would give those rows away, and predicts for them as for new clusters. Set "
                "baseline=True to keep them.",
                stacklevel=4,
            )
        specification = replace(tree.specification, shared=shared.without_single_rows())
        tree = replace(tree, specification=specification)
    return tree if baseline else without_revealing_states(tree)


def save_record(kind: str, record: Any, path: FilePath) -> None:
    """Write a record. A file that is already there is replaced whole or not at all."""
    pkgutil.resolve_name(_ENVELOPES[kind])  # whose module declares the parts
    content = stored(record)
    document = {
        "format": f"fissure-{kind}",
        "format_version": FORMAT_VERSION,
        "written_by": fissure.__version__,
        "checksum": _checksum(content),
        kind: content,
    }
    text = json.dumps(document, allow_nan=False, separators=(",", ":")) + "\n"
    limits.MODEL_FILE_BYTES.check(len(text), "The model file")
    with atomic_write(path) as stream:
        stream.write(text.encode("ascii"))


def with_states_read(record: Any) -> Any:
    """Return a loaded tree or forest with each fit's arrays in its model's own `State`."""
    return _with_states(record, lambda state: record.model.restore_state(state.arrays()))


def without_revealing_states(record: Any) -> Any:
    """Return a tree or forest with no state that gives rows away."""
    return _with_states(record, lambda state: State() if state.reveals_rows else state)


def _with_states(record: Any, change: Callable[[State], State]) -> Any:
    def changed(holder: Any) -> Any:
        return replace(holder, fit=replace(holder.fit, state=change(holder.fit.state)))

    if isinstance(record, ModelTreeRecord):
        return replace(record, nodes=tuple(map(changed, record.nodes)))
    return record if isinstance(record, FirmRecord) else changed(record)


def load_record(path: FilePath) -> tuple[str, Any]:
    """Return a file's kind and record, or raise a `ModelFileError` that says what is wrong."""
    content = _content(path)
    with _explained(path):
        document = json.loads(content, object_pairs_hook=_members)
        kind = _kind_of(document, path)
        file = pkgutil.resolve_name(_ENVELOPES[kind]).model_validate(document)
        if file.checksum not in (None, _checksum(stored(document[kind]))):
            raise ValueError(f"the {kind} has changed since it was saved, as its checksum shows")
        record = getattr(file, kind).restore()
        if kind == "tree":
            check_tree(record := with_states_read(record))
    return kind, record


def json_schema() -> dict[str, Any]:
    """Return the JSON Schema of the present format."""
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return draft | ModelFile.model_json_schema()


def _checksum(content: Any) -> str:
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _content(path: FilePath) -> bytes:
    limit = limits.MODEL_FILE_BYTES
    try:
        file = Path(path).expanduser()
        limit.check(file.stat().st_size, "The model file")
        with file.open("rb") as stream:
            content = stream.read(limit.most + 1)  # a pipe does not tell its size
    except (OSError, TypeError) as error:
        reason = getattr(error, "strerror", None) or "it is not a path"
        raise ModelFileError(
            f"Cannot read {str(path)[:200]!r}: {reason}. Name a file that `save` wrote."
        ) from error
    limit.check(len(content), "The model file")
    return content


def _members(pairs: list[tuple[str, Any]]) -> Any:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("an object has one member twice")
    return untagged(members)


def _kind_of(document: Any, path: FilePath) -> str:
    name = document.get("format") if isinstance(document, dict) else None
    kind = next((kind for kind in _ENVELOPES if name == f"fissure-{kind}"), None)
    if kind is None:
        raise ModelFileError(
            f"{str(path)!r} is JSON, but not a model file. Write one with `save`, or with "
            "--save. What `to_dict` and --json give cannot be loaded."
        )
    version = document.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ModelFileError(
            f"{str(path)!r} has format version {version}, which is newer than fissure "
            f"{fissure.__version__} reads (up to {FORMAT_VERSION}). Upgrade fissure."
        )
    return kind


@contextmanager
def _explained(path: FilePath) -> Iterator[None]:
    damaged = f"The model file {str(path)!r} is damaged"
    try:
        yield
    except (LimitError, ModelFileError):
        raise
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise ModelFileError(
            f"{str(path)!r} is not a model file, or is damaged: it is not whole JSON "
            f"({error}). {_FIX}"
        ) from error
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        place = ".".join(map(str, first["loc"])) or "the model's settings"
        raise ModelFileError(f"{damaged}, at {place}: {first['msg']}. {_FIX}") from error
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise ModelFileError(f"{damaged}: {str(error).rstrip('.')}. {_FIX}") from error
