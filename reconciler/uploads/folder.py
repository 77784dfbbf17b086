"""Where uploads are kept. Each is a folder: `ID/upload.json` and `ID/NAMESPACE/NAME`."""

import os
import re
import secrets
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import orjson
from pydantic import ValidationError

from reconciler.errors import FileError
from reconciler.files import flush_folder
from reconciler.uploads.settings import UploadSettings

_ARRIVAL = "%Y%m%dT%H%M%S.%fZ"
UPLOAD_ID = re.compile(r"[0-9]{8}T[0-9]{6}\.[0-9]{6}Z-[0-9a-f]{24}")
_RECORD = "upload.json"
_DRAFT = ".draft-"
_ABANDONED_SECONDS = 3600
_ARRIVALS = threading.Lock()


class Upload(NamedTuple):
    id: str
    """Sorts by arrival, and cannot be guessed."""
    path: str
    settings: dict[str, Any]


def new_id() -> str:
    return f"{datetime.now(UTC):{_ARRIVAL}}-{secrets.token_hex(12)}"


class UploadFolder:
    """A file that is not to load has a hidden name, which no listing takes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def ids(self) -> list[str]:
        """Before the first upload there is no folder."""
        try:
            return [name for name in os.listdir(self.folder) if UPLOAD_ID.fullmatch(name)]
        except FileNotFoundError:
            return []

    def find(self, upload_id: str) -> Upload | None:
        for name in (upload_id, f"{_DRAFT}{upload_id}") if UPLOAD_ID.fullmatch(upload_id) else ():
            with suppress(OSError, ValueError, LookupError, TypeError):
                record = orjson.loads((self.folder / name / _RECORD).read_bytes())
                return Upload(upload_id, f"{upload_id}/{record['file']}", dict(record["settings"]))
        return None

    def settings_of(self, path: str) -> UploadSettings:
        """Of an upload's file. Raises `FileError`."""
        upload = self.find(path.partition("/")[0])
        if upload is None:
            raise FileError(f"it has no readable {_RECORD}.", "Upload it again, and remove this one's folder.")
        try:
            return UploadSettings.model_validate(upload.settings)
        except ValidationError:
            raise FileError(f"the settings in its {_RECORD} are not valid.", "Upload it again.") from None

    def add(self, content: BinaryIO, name: str, settings: UploadSettings) -> Upload:
        """Whole or not at all, and durable when it returns."""
        with self.draft(content, name, settings) as (upload, file), _ARRIVALS:
            upload_id = f"{self._next_arrival():{_ARRIVAL}}-{upload.id.partition('-')[2]}"
            file.parent.parent.rename(self.folder / upload_id)
        flush_folder(self.folder)
        return Upload(upload_id, upload.path.replace(upload.id, upload_id, 1), upload.settings)

    @contextmanager
    def draft(self, content: BinaryIO, name: str, settings: UploadSettings) -> Iterator[tuple[Upload, Path]]:
        """Gives an upload that no listing sees, and its file. It is removed afterwards."""
        upload_id, dumped = new_id(), settings.model_dump(mode="json")
        file = f"{settings.parent_metric_namespace}/{'.' * settings.dryrun}{name}"
        draft = self.folder / f"{_DRAFT}{upload_id}"
        made = [p for p in (self.folder, *self.folder.parents) if not p.exists()]
        try:
            (draft / file).parent.mkdir(parents=True)
            with (draft / file).open("xb") as data, (draft / _RECORD).open("xb") as record:
                content.seek(0)
                shutil.copyfileobj(content, data)
                record.write(orjson.dumps({"format_version": 1, "file": file, "settings": dumped}))
                for stream in (data, record):
                    stream.flush()
                    os.fsync(stream.fileno())
            for folder in ((draft / file).parent, draft, *(new.parent for new in made)):
                flush_folder(folder)
            yield Upload(upload_id, f"{upload_id}/{file}", dumped), draft / file
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def hide(self, upload: Upload) -> None:
        file = self.folder / upload.path
        file.rename(file.with_name(f".{file.name}"))
        flush_folder(file.parent)

    def _next_arrival(self) -> datetime:
        """Later than all the others, even if the clock was set back."""
        now, latest = datetime.now(UTC), max(self.ids(), default="").partition("-")[0]
        return max(now, datetime.fromisoformat(latest) + timedelta(microseconds=1)) if latest else now

    def remove_abandoned_drafts(self) -> None:
        with suppress(OSError):
            for draft in self.folder.glob(f"{_DRAFT}*"):
                if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(draft)
