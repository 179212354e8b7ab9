"""DataFrames and Parquet."""

from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from pyarrow import parquet

from interp.data.table import Schema, Table
from interp.errors import InputError


def read_parquet(name: str, data: bytes, schema: Schema) -> Table:
    file = parquet.ParquetFile(BytesIO(data))
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    schema.check_rows(name, file.metadata.num_rows)
    schema.check_bytes(name, sum(group.total_byte_size for group in groups))
    return read_frame(name, file.read().to_pandas(integer_object_nulls=True), schema)


def read_frame(name: str, frame: object, schema: Schema) -> Table:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"Cannot read a {type(frame).__name__}. Give a path or a DataFrame.")
    schema.check_rows(name, len(frame))
    levels = [level for level in frame.index.names if level and level not in frame.columns]
    named: Any = frame.reset_index(levels) if levels else frame
    filled = np.flatnonzero(named.notna().any(axis=1))
    columns = [_values(column)[filled] for _, column in named.items()]
    return Table(name, [str(cell).strip() for cell in named.columns], columns, filled + 1)


def _values(column: Any) -> np.ndarray:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return np.asarray(column)
    return np.asarray(column.astype(object).where(column.notna(), None))
