"""The object stores as sources."""

from typing import Any
from urllib.parse import SplitResult, unquote

from reconciler.net.buckets import AzureBucket, Bucket, GcsBucket, S3Bucket
from reconciler.sources import Source, SourceContext, SourceOptions
from reconciler.sources.folders import folder_and_file


class CloudOptions(Bucket, SourceOptions):
    @classmethod
    def settings_for(cls, url: SplitResult) -> tuple[dict[str, Any], str]:
        if "@" in url.netloc:
            raise ValueError("credentials come from the environment, not from the URL.")
        folder, file = folder_and_file(unquote(url.path))
        settings = {cls.bucket_key: url.netloc}
        if path := folder.strip("/"):
            settings["path"] = path
        return settings, file

    def open(self, context: SourceContext) -> Source:
        from reconciler.sources.cloud.source import CloudSource

        return CloudSource(self, context)


class S3Options(S3Bucket, CloudOptions):
    pass


class GcsOptions(GcsBucket, CloudOptions):
    pass


class AzureOptions(AzureBucket, CloudOptions):
    pass
