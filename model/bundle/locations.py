"""Telling a bucket's URL from a folder's path."""

import os
from pathlib import Path

from splitrec.model.bundle.folder_registry import FolderRegistry
from splitrec.model.bundle.registry import Registry
from splitrec.model.errors import SplitrecError, quoted


def registry_at(location: str | os.PathLike[str]) -> Registry:
    scheme, is_url, rest = os.fspath(location).partition("://")
    if not is_url:
        return FolderRegistry(Path(location))
    if scheme.lower() != "s3":
        raise SplitrecError(f"models are kept in a folder or at s3://BUCKET/PREFIX, and not at {quoted(scheme)} URLs")
    from splitrec.model.bundle.bucket_registry import BucketRegistry  # a folder's users are spared its library

    bucket, _, prefix = rest.partition("/")
    return BucketRegistry(bucket, prefix.strip("/"))
