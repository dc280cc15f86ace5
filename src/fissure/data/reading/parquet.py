"""Read Parquet files, and folders of them that are partitioned as `year=2024/`."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import parquet

_BATCH_CELLS = 2**22


def parquet_tables(
    files: Sequence[Path],
    folder: Path,
    columns: Sequence[str] | None,
    rename: Callable[[Sequence[str]], list[str]],
    *,
    in_batches: bool,
) -> Iterator[pa.Table]:
    """Yield at least one table for each file. `columns` are among the names that `rename` gives."""
    partitions = _partitions(files, folder)
    for at, path in enumerate(files):
        with parquet.ParquetFile(pa.OSFile(str(path)), pre_buffer=False, buffer_size=2**20) as file:
            stored = [n for n in file.schema_arrow.names if not re.match(r"__index_level_\d", n)]
            available = list(dict.fromkeys([*stored, *partitions]))
            own_name = dict(zip(rename(available), available, strict=True))
            given = list(own_name if columns is None else columns)
            names = [own_name[name] for name in given]
            wanted = [name for name in names if name in stored]
            if in_batches and file.metadata.num_rows:
                n_rows = max(1024, min(2**19, _BATCH_CELLS // max(1, len(wanted))))
                tables = (pa.table(batch) for batch in file.iter_batches(n_rows, columns=wanted))
            else:
                tables = (table for table in [file.read(wanted)])
            for table in tables:
                for name in set(names) - set(stored):
                    table = table.append_column(name, pa.repeat(partitions[name][at], len(table)))
                yield table.select(names).rename_columns(given)


def _partitions(files: Sequence[Path], folder: Path) -> dict[str, pa.Array]:
    """Return the columns that folder names hold, with a value for each file."""
    keys = [
        dict(part.split("=", 1) for part in file.parts[len(folder.parts) : -1] if "=" in part)
        for file in files
    ]
    columns = {}
    for name in keys[0]:
        cells = [key.get(name, "__HIVE_DEFAULT_PARTITION__") for key in keys]
        values = [None if cell.startswith("__HIVE_") else unquote(cell) for cell in cells]
        whole = all(re.fullmatch(r"0|-?[1-9]\d{0,14}", value or "0") for value in values)
        columns[unquote(name)] = pa.array(values, pa.string()).cast("int64" if whole else "string")
    return columns
