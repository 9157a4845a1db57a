"""A sweep's folder. docs/formats.md describes the format.

Each file is written by a rename, and a cell's run before its row. So whenever the
process dies, every row in the folder is whole and has its run.
"""

import io
import json
import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any, Self, TypeVar

import filelock
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as parquet
import xxhash

from workbench.errors import FileError, InputError, describe, warn
from workbench.experiments.sweeps.columns import MEASURES, TEXTS
from workbench.experiments.sweeps.measuring import Outcome
from workbench.experiments.sweeps.outline import ModelEntry, Outline, StrategyEntry
from workbench.experiments.sweeps.prompts import Item
from workbench.experiments.sweeps.signatures import KnownModels
from workbench.experiments.sweeps.store import Store
from workbench.experiments.traits import Traits
from workbench.files import FilePath, as_path, write_atomically
from workbench.trace.run import Run
from workbench.trace.storage import file
from workbench.trace.storage.manifest import check_version
from workbench.trace.storage.values import Encoder, decode

T = TypeVar("T")

FORMAT = "controller-workbench sweep"
VERSION = 1

_MANIFEST, _MODELS, _DATE = "workbench-sweep.json", "models.json", "date.json"
_CHECKSUM = re.compile(rb', "checksum": "[0-9a-f]{32}"}\Z')
_SCHEMA = pa.schema(
    [*((name, pa.string()) for name in ("key", *TEXTS)), *((n, pa.float64()) for n in MEASURES)]
)
_CELL = "__cell__"
_MIN_FLUSH_SECONDS, _MAX_FLUSH_SECONDS, _MAX_PENDING = 0.25, 30.0, 2000


class Folder(Store):
    """A `Store` on disk: outlines as JSON, rows as Parquet, and a file for each run."""

    def __init__(self, path: FilePath) -> None:
        self.path = as_path(path).absolute()
        self._revision = Path()
        self._pending: list[dict[str, Any]] = []
        self._parts = 0
        self._opened = self._flushed = time.monotonic()

    def writing(self, work: Callable[[Self], T]) -> T:
        """Do one sweep's work with the folder locked, and made if need be.

        This is no context manager, since an interrupt can come between one's body and its exit.
        """
        lock = filelock.FileLock(self.path / ".lock")
        try:
            self._open(lock)
            result = work(self)
            lock.release()
        except BaseException:  # also one in `release` itself
            lock.release(force=True)
            raise
        return result

    def _open(self, lock: filelock.BaseFileLock) -> None:
        try:
            self._create()
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise FileError(f"another sweep is writing to {self.path}") from None
        except OSError as error:
            raise FileError(f"cannot write to {self.path}: {error.strerror}") from error
        for draft in self.path.glob("*/.*.part"):  # left by a kill
            draft.unlink()
        self._parts = max(map(_number, self._numbered("cells", "parquet")), default=0)

    def _create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        if not any(not entry.name.startswith(".") for entry in self.path.iterdir()):
            manifest = json.dumps({"format": FORMAT, "version": VERSION})
            write_atomically(self.path / _MANIFEST, manifest.encode())
        self._check_manifest()
        for name in ("sweeps", "cells", "runs"):
            (self.path / name).mkdir(exist_ok=True)

    def _check_manifest(self) -> None:
        if not (self.path / _MANIFEST).is_file():
            found = "is neither empty nor a sweep's" if self.path.exists() else "does not exist"
            raise FileError(f"the folder {self.path} {found}")
        with _reading(self.path / _MANIFEST) as data:
            check_version(json.loads(data), FORMAT, VERSION, str(self.path))

    def _numbered(self, folder: str, suffix: str) -> list[Path]:
        found = (self.path / folder).glob(f"*.{suffix}")
        return sorted((path for path in found if path.stem.isdecimal()), key=_number)

    def known_models(self) -> KnownModels:
        """The models that the folder has met. One from the first release has no record of any."""
        if not (self.path / _MODELS).exists():
            return KnownModels()
        advice = "; if you delete it, the next sweep takes its model for the first one"
        with _reading(self.path / _MODELS, advice) as data:
            return KnownModels.from_data(json.loads(_verified(data)))

    def save_known_models(self, known: KnownModels) -> None:
        if known != self.known_models():
            write_atomically(
                self.path / _MODELS, _with_checksum(json.dumps(known.to_data()).encode())
            )

    def pinned_date(self) -> str | None:
        """The day that its chat templates take for today, if it has met one that reads the clock.

        An earlier release kept no date, so there it is the day of the latest sweep.
        """
        if (self.path / _DATE).exists():
            with _reading(self.path / _DATE, "; delete it, and pass date= to the sweep") as data:
                return date.fromisoformat(json.loads(data)["date"]).isoformat()
        outlines = self._numbered("sweeps", "json")
        return date.fromtimestamp(outlines[-1].stat().st_mtime).isoformat() if outlines else None

    def pin_date(self, day: str | None) -> None:
        if day is not None and not (self.path / _DATE).exists():
            write_atomically(self.path / _DATE, json.dumps({"date": day}).encode())

    def record_outline(self, outline: Outline) -> None:
        """Record the outline, unless it is the latest already."""
        encode = Encoder()
        data = json.dumps(encode(_outline_to_data(outline))).encode()
        stored, earlier = _with_checksum(data), self._numbered("sweeps", "json")
        if earlier and earlier[-1].read_bytes() in (data, stored):
            self._revision = earlier[-1]
            return
        if earlier and (changes := outline.changes_since(self.read_outline(-1))):
            more = f" and {len(changes) - 5} more" if len(changes) > 5 else ""
            warn(
                f"changed since the last sweep in {self.path}: {', '.join(changes[:5])}{more}. "
                "The old cells stay in the folder, and out of these results"
            )
        if encode.unsaved:
            warn(
                f"the dataset has values that are not plain data, such as {encode.unsaved[0]:.60}; "
                "the folder keeps only descriptions of them"
            )
        number = _number(earlier[-1]) + 1 if earlier else 0
        self._revision = self.path / "sweeps" / f"{number:04}.json"
        write_atomically(self._revision, stored)
        same = (path for path in reversed(earlier) if path.read_bytes() in (data, stored))
        tables = (path.with_suffix(".parquet") for path in same)
        if metrics := next(filter(Path.exists, tables), None):
            write_atomically(self._revision.with_suffix(".parquet"), metrics.read_bytes())

    def read_outline(self, revision: int) -> Outline:
        """Read a sweep's outline, and make it the one that metrics are loaded from and saved to."""
        self._check_manifest()
        paths = self._numbered("sweeps", "json")
        if not isinstance(revision, int) or not -len(paths) <= revision < len(paths):
            raise InputError(f"{self.path} holds {len(paths)} sweeps, so none is {revision!r}")
        self._revision = paths[revision]
        with _reading(self._revision) as data:
            return _outline_from_data(json.loads(_verified(data), object_hook=decode))

    def add(self, outcomes: list[Outcome]) -> None:
        for key, values, run in outcomes:
            if isinstance(run, Run):
                run.save(self._run_path(key))
            elif run:
                write_atomically(self._run_path(key), run)
            self._pending.append({"key": key, **values})
        # Flush every 1% of the time so far: a kill loses little, and a long sweep has few files.
        now = time.monotonic()
        wait = min(max(_MIN_FLUSH_SECONDS, (now - self._opened) / 100), _MAX_FLUSH_SECONDS)
        if now - self._flushed > wait or len(self._pending) >= _MAX_PENDING:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            target = self.path / "cells" / f"{self._parts + 1:06}.parquet"
            _write_parquet(target, pa.Table.from_pylist(self._pending, _SCHEMA))
            self._parts, self._pending, self._flushed = self._parts + 1, [], time.monotonic()

    def cells(self, *columns: str) -> pd.DataFrame:
        names = ["key", *(columns or (*TEXTS, *MEASURES))]
        parts = [_SCHEMA.empty_table().select(names)]
        for path in self._numbered("cells", "parquet"):
            with _reading(path, "; delete it, and its cells are run again") as data:
                parts.append(_parquet(data).read(names, use_threads=False))
        rows: pd.DataFrame = pa.concat_tables(parts).to_pandas().set_index("key")
        return rows[~rows.index.duplicated(keep="last")]  # a failed cell that was tried again

    def _run_path(self, key: str) -> Path:
        return self.path / "runs" / f"{key}.run"

    def run(self, key: str) -> Run | None:
        return file.load(self._run_path(key)) if self._run_path(key).exists() else None

    def save_metrics(self, metrics: pd.DataFrame, traits: dict[str, Traits], basis: str) -> None:
        stored, stored_traits, stored_basis = self._stored_metrics()
        if stored_basis == basis:
            traits = stored_traits | traits
            others = stored.drop(columns=metrics.columns, errors="ignore")
            metrics = others.join(metrics, how="outer")[list(traits)]
        table = pa.Table.from_pandas(metrics.rename_axis(_CELL).reset_index(), preserve_index=False)
        described = json.dumps({name: one._asdict() for name, one in traits.items()})
        path = self._revision.with_suffix(".parquet")
        _write_parquet(path, table.replace_schema_metadata({"basis": basis, "traits": described}))

    def _stored_metrics(self) -> tuple[pd.DataFrame, dict[str, Traits], str | None]:
        if not (path := self._revision.with_suffix(".parquet")).exists():
            return pd.DataFrame(), {}, None
        with _reading(path, "; delete it, and add the metrics again") as data:
            table = _parquet(data).read(use_threads=False)
            metrics, metadata = table.to_pandas().set_index(_CELL), table.schema.metadata
            traits = dict.fromkeys(metrics, Traits())  # the first release stored none
            for name, one in json.loads(metadata.get(b"traits", "{}")).items():
                traits[name] = Traits(tuple(one["limits"]), one["attempts"], one["all_seeds"])
            return metrics, traits, metadata[b"basis"].decode()

    def load_metrics(
        self, basis: str, without: Collection[str]
    ) -> tuple[pd.DataFrame, dict[str, Traits]]:
        metrics, traits, stored_basis = self._stored_metrics()
        traits = {name: one for name, one in traits.items() if name not in without}
        if stored_basis == basis or not traits:
            return metrics, traits
        warn(
            f"the folder has gained cells since {', '.join(traits)} were worked out, "
            "so they are left out; add them again"
        )
        return metrics, {}


def _number(path: Path) -> int:
    return int(path.stem)


def _with_checksum(data: bytes) -> bytes:
    """A JSON object with the checksum of its bytes as a last member."""
    return b'%b, "checksum": "%b"}' % (data[:-1], xxhash.xxh3_128_hexdigest(data).encode())


def _verified(data: bytes) -> bytes:
    """The JSON object without its checksum. The first release wrote none."""
    plain = _CHECKSUM.sub(b"}", data)
    # Without one, an outline ends with its list of keys.
    if data != _with_checksum(plain) and not data.endswith(b"]}"):
        raise ValueError("its checksum does not match")
    return plain


def _parquet(data: bytes) -> Any:
    return parquet.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)


def _write_parquet(path: Path, table: Any) -> None:
    buffer = io.BytesIO()
    parquet.write_table(table, buffer, write_page_checksum=True)
    write_atomically(path, buffer.getvalue())


@contextmanager
def _reading(path: Path, advice: str = "") -> Iterator[bytes]:
    try:
        yield path.read_bytes()
    except FileError:
        raise
    except Exception as error:  # json and pyarrow each have errors of their own
        raise FileError(
            f"{path} is damaged or unreadable ({describe(error):.200}){advice}"
        ) from error


def _outline_to_data(outline: Outline) -> dict[str, Any]:
    return {
        "models": [model._asdict() for model in outline.models],
        "strategies": [strategy._asdict() for strategy in outline.strategies],
        "prompts": [
            {"prompt": item.prompt, "text": item.text, "row": item.row, "fields": item.fields}
            for item in outline.items
        ],
        "seeds": outline.seeds,
        "keys": outline.keys,
    }


def _outline_from_data(plain: dict[str, Any]) -> Outline:
    models = [ModelEntry(**model) for model in plain["models"]]
    strategies = [StrategyEntry(**strategy) for strategy in plain["strategies"]]
    items, seeds, keys = [Item(**item) for item in plain["prompts"]], plain["seeds"], plain["keys"]
    fits = len(keys) == len(models) * len(strategies) * len(items) * len(seeds)
    if not fits or not all(key.isalnum() for key in keys):  # they name files
        raise ValueError("its keys do not fit its cells")
    return Outline(models, strategies, items, seeds, keys)
