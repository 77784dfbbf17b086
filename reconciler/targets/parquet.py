"""A folder of Parquet datasets, one for each table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from reconciler.options import Name, OneOrMany, did_you_mean
from reconciler.targets import MappingOptions, Target
from reconciler.targets.files.datasets import ParquetTarget
from reconciler.targets.files.partitions import PARTITION_TYPES
from reconciler.targets.files.target import FOLDER
from reconciler.targets.storage import StorageOptions


class ParquetMapping(MappingOptions):
    partition_by: OneOrMany[Name] = ()
    """For Parquet: the columns whose values name its folders."""

    @property
    def partition_columns(self) -> tuple[str, ...]:
        return self.partition_by


class ParquetTargetOptions(StorageOptions):
    type: Literal["parquet"]

    capabilities = FOLDER
    mapping_options = ParquetMapping

    def check_delivery(self, settings: Mapping[str, Any], columns: Mapping[str, str]) -> None:
        keys = settings.get("partition_by", ())
        if len(set(keys)) < len(keys):
            raise ValueError("partition_by names a column twice.")
        for key in keys:
            if key not in columns:
                raise ValueError(f'partition_by: "{key}" is not among the columns.{did_you_mean(key, list(columns))}')
            if columns[key] not in PARTITION_TYPES:
                raise ValueError(
                    f'partition_by: "{key}" is of type {columns[key]}, not text, integer, date or boolean.'
                )
            if key.startswith((".", "_")):
                raise ValueError(f'partition_by: readers pass over a folder whose name starts as "{key}" does.')

    def open(self, project: Path, state: Path) -> Target:
        return ParquetTarget(self.open_storage(project), self.type)
