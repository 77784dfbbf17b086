"""Takes in a file that a valid key has sent: checks it, stores it, and retires the failed uploads that it replaces."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

from reconciler.engine.report import MappingReport
from reconciler.engine.session import Session
from reconciler.errors import FileError, ReconcilerError
from reconciler.spec.project import Project
from reconciler.uploads.first_rows import DataFile
from reconciler.uploads.folder import Upload, UploadFolder, new_id
from reconciler.uploads.form import Refusal
from reconciler.uploads.layout import check_rows, check_sheets, check_skipped, with_columns_found, with_header_found
from reconciler.uploads.overrides import format_of
from reconciler.uploads.settings import DATE, UploadSettings
from reconciler.uploads.status import Outcome, status_of, with_feeds

SAVE_AS_UTF8 = 'Save the file as "CSV UTF-8" or as xlsx, and choose it again.'


@dataclass
class Intake:
    """Its methods block."""

    project: Project
    reports: Mapping[str, MappingReport | None]
    source: str
    uploads: UploadFolder
    namespace: str
    name: str
    content: BinaryIO
    warning: str | None = None
    """Once it is stored: what a program should know of the rows that it has asked to skip."""

    def data_file(self, settings: UploadSettings) -> DataFile | None:
        """None unless a mapping reads it as one plain table."""
        path = f"{new_id()}/{self.namespace}/{self.name}"
        for feed in with_feeds(self.project, self.source, path, lambda _, feeds: feeds):
            if not (feed.mapping.is_raw or getattr(format_of(feed.mapping, settings), "is_laid_out", False)):
                return DataFile(self.name, self.content, feed)
        return None

    def store(self, settings: UploadSettings, *, is_from_form: bool) -> tuple[Upload, list[Upload]]:
        """Returns the upload, and the failed ones whose place it has taken.

        A program learns of a bad file from its status, as with Skyline. A person is told at once, and nothing is kept.
        """
        if file := self.data_file(settings):
            settings = self._fitted(settings, file, is_from_form=is_from_form)
        failed = [] if settings.dryrun else self._failed_earlier()
        if (is_from_form or failed) and (trial := self._dry_run(settings))["status"] == "failed":
            if is_from_form:
                raise Refusal(f"{trial['error']} {_advice(trial)}".strip())
            failed = []
        upload = self.uploads.add(self.content, self.name, settings)
        replaced = []
        for earlier in failed:
            # Its operator, or another upload, may have been quicker.
            with suppress(OSError):
                self.uploads.hide(earlier)
                replaced.append(earlier)
        return upload, replaced

    def _fitted(self, settings: UploadSettings, file: DataFile, *, is_from_form: bool) -> UploadSettings:
        # A file that cannot be read fails when it is parsed, with its cause.
        with suppress(FileError):
            tables = file.first_rows(settings)
            if is_from_form:
                check_sheets(settings, file.feed.mapping, tables)
            try:
                check_skipped(settings, tables)
            except Refusal as refusal:
                if is_from_form:
                    raise
                # Skyline skips whatever it is told to, and its clients may mean it.
                settings, self.warning = settings.model_copy(update={"header": True}), refusal.reason
            settings = with_header_found(settings, tables)
            if is_from_form:
                check_rows(settings, file.feed.mapping, tables)
        return with_columns_found(settings, file) if settings.columns_to_process else settings

    def _status(self, upload: Upload) -> Outcome:
        return status_of(self.project, self.source, upload, self.uploads.folder / upload.path, self.reports)

    def _dry_run(self, settings: UploadSettings) -> Outcome:
        with self.uploads.draft(self.content, self.name, settings.model_copy(update={"dryrun": True})) as draft:
            return status_of(self.project, self.source, *draft, self.reports)

    def _failed_earlier(self) -> list[Upload]:
        """The namespace's uploads whose status is `failed`. One that has loaded and cannot be reloaded is not."""
        names = [name for name, mapping in self.project.spec.mappings.items() if mapping.source == self.source]
        paths = {entry.path for name in names if (report := self.reports.get(name)) for entry in report.failed}

        def recorded(session: Session, _: object) -> set[str]:
            return {path for name in names for path in session.ledger.failures(name)}

        try:
            paths |= with_feeds(self.project, self.source, "", recorded)
            own = (path.partition("/")[0] for path in sorted(paths) if path.split("/")[1:2] == [self.namespace])
            return [one for one in filter(None, map(self.uploads.find, own)) if self._status(one)["status"] == "failed"]
        except ReconcilerError:
            # A ledger that cannot be read is no reason to turn an upload away.
            return []


def _advice(status: Outcome) -> str:
    """A fault's own remedy is about the spec, which whoever uploads cannot change."""
    fault: Outcome = next((outcome for outcome in status["mappings"].values() if "error" in outcome), {})
    if fault.get("setting") == "format.encoding":
        return SAVE_AS_UTF8
    if fault.get("column") == DATE:
        return "" if "date_order" in fault["error"] else "Write times like 2020-05-16 11:00 or 16-05-2020 11:00."
    if fault.get("column"):
        return "Correct the cell. To leave its whole column out, list the others in columns_to_process."
    return "Correct that in the file, or save it as xlsx." if fault.get("setting") == "format" else ""
