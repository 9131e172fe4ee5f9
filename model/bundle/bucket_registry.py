"""A registry in an S3 bucket, laid out as a folder's is. The usual AWS_ variables say how to reach it.

A bundle is uploaded whole before the list names it. The list is written only if it is still as it was read.
"""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import S3Store

from splitrec.model.bundle.bundle import PUBLISHED, Bundle, verify
from splitrec.model.bundle.manifest import MANIFEST, MODEL_ID, damaged, listed_files, read_manifest
from splitrec.model.bundle.registry import OutOfReachError, Registry, packed_list
from splitrec.model.errors import SplitrecError
from splitrec.model.scratch import scratch_folder

_BUCKET = re.compile(r"[A-Za-z0-9][\w.-]{2,254}", re.ASCII)
_ABANDONED_AFTER = timedelta(days=1)  # an unlisted bundle that is younger may be another publisher's
_ATTEMPTS = 50


class BucketRegistry(Registry):
    poll_s = 2.0  # each look is paid for

    def __init__(self, bucket: str, prefix: str) -> None:
        if not _BUCKET.fullmatch(bucket):
            raise SplitrecError("give a bucket as s3://BUCKET/PREFIX, and its keys in the AWS_ variables")
        self._url = f"s3://{bucket}/{prefix}".rstrip("/")
        with self._reaching():
            self._store = S3Store(
                bucket,
                prefix=prefix or None,
                # HTTP is used only where AWS_ENDPOINT_URL says so.
                client_options={"allow_http": True, "connect_timeout": "5s", "read_timeout": "20s", "timeout": "1h"},
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
            )

    def __str__(self) -> str:
        return self._url

    def exists(self) -> bool:
        return True

    def is_published(self) -> bool:
        return self._has(PUBLISHED)

    def is_unused(self) -> bool:
        with self._reaching():
            found = self._store.list_with_delimiter()
        names = [*found["common_prefixes"], *(own["path"] for own in found["objects"])]
        return all(not name or name.startswith(".") or re.match(MODEL_ID, name) for name in names)

    @contextmanager
    def fetched(self, model: str | None) -> Iterator[Path]:
        start, url = (f"{model}/", f"{self}/{model}") if model else ("", self._url)
        with scratch_folder(Path(tempfile.gettempdir(), "model")) as folder:
            try:
                self._download(start, MANIFEST, folder)
                manifest = read_manifest(folder)
                if model not in (None, manifest.id):
                    raise damaged(folder, f"it holds the model {manifest.id}")
                for name in manifest.sha256:
                    self._download(start, name, folder)
                yield folder
            except SplitrecError as error:
                error.args = (str(error).replace(str(folder), url),)  # the user knows nothing of the local copy
                raise

    def publish(self, bundle: Bundle, keep: int, replacing: str | None = None) -> None:
        if self._has(MANIFEST):
            raise SplitrecError(f"{self} is a bundle. --to takes a place to keep bundles in")
        files = [MANIFEST, *bundle.manifest.sha256]  # the manifest goes first, so that a cut upload is known as ours
        self._upload(bundle, files)
        self.open(bundle.id, verify)
        for _ in range(_ATTEMPTS):
            before, tag = self._tagged_list()
            models = self._with_current(before, bundle.id, keep, replacing)
            if self._write_list(models, tag):
                break
        else:
            raise SplitrecError(f"others keep publishing to {self}. Publish again")
        # If this model was published before, another publisher may just have pruned it.
        self._upload(bundle, [name for name in files if not self._has(f"{bundle.id}/{name}")])
        with suppress(SplitrecError):  # the next publish tries again
            self._prune(dropped=set(before) - set(models))

    def roll_back(self) -> tuple[str, str]:
        self.published()
        before, tag = self._tagged_list()
        earlier = self._without_current(before)
        if not self._write_list(earlier, tag) and self.published() != earlier:
            raise SplitrecError(f"another model was published to {self} meanwhile, so nothing was withdrawn")
        return before[-1], earlier[-1]

    def _read_list(self) -> bytes:
        with self._reaching():
            return bytes(self._store.get(PUBLISHED).bytes())

    def _tagged_list(self) -> tuple[list[str], str | None]:
        with self._reaching(), suppress(FileNotFoundError):
            found = self._store.get(PUBLISHED)
            tag = found.meta["e_tag"]
            return self._unpacked(bytes(found.bytes())), tag
        return [], None

    def _write_list(self, models: list[str], tag: str | None) -> bool:
        with self._reaching(), suppress(AlreadyExistsError, PreconditionError):
            self._store.put(PUBLISHED, packed_list(models), mode={"e_tag": tag} if tag else "create")
            return True
        return False

    def _has(self, name: str) -> bool:
        with self._reaching(), suppress(FileNotFoundError):
            self._store.head(name)
            return True
        return False

    def _download(self, start: str, name: str, folder: Path) -> None:
        """A file that is missing stays so, for the bundle's own checks to name."""
        with self._reaching(), suppress(FileNotFoundError):
            chunks = self._store.get(start + name).stream()
            with (folder / name).open("wb") as file:
                file.writelines(chunks)

    def _upload(self, bundle: Bundle, files: list[str]) -> None:
        for name in files:
            with (bundle.folder / name).open("rb") as file, self._reaching():
                try:
                    self._store.put(f"{bundle.id}/{name}", file)
                except FileNotFoundError:
                    raise SplitrecError(f"cannot publish to {self}: there is no such bucket") from None

    def _prune(self, dropped: set[str]) -> None:
        """Removes the files of the bundles that have left the list, and of old ones that never reached it."""
        with self._reaching():
            for model in self._store.list_with_delimiter()["common_prefixes"]:
                if not re.match(MODEL_ID, model) or model in self.published():
                    continue
                with suppress(FileNotFoundError):
                    found = self._store.get(f"{model}/{MANIFEST}")
                    is_abandoned = found.meta["last_modified"] < datetime.now(UTC) - _ABANDONED_AFTER
                    if (model in dropped or is_abandoned) and (files := listed_files(bytes(found.bytes()), model)):
                        self._store.delete([f"{model}/{name}" for name in files])
                        self._store.delete(f"{model}/{MANIFEST}")

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, ValueError) as error:
            cause = " ".join(str(error).partition("Debug source")[0].split())
            raise OutOfReachError(f"cannot use {self}: {cause}") from None
