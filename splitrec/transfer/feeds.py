"""Fetching a product feed that is given by its URL."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import httpx

from splitrec.model.errors import SplitrecError
from splitrec.model.scratch import scratch_folder

MAX_FEED_BYTES = 4 * 2**30
_TIMEOUT = httpx.Timeout(120, connect=10)
_PACKED = {b"\x1f\x8b": ".gz", b"\x28\xb5\x2f\xfd": ".zst"}


def is_url(place: str) -> bool:
    return place.lower().startswith(("http://", "https://"))


@contextmanager
def local_file(place: str) -> Iterator[Path]:
    """No message repeats the URL, which may hold a password or a token."""
    if not is_url(place):
        yield Path(place)
        return
    with scratch_folder(Path(tempfile.gettempdir(), "feed")) as folder:
        path = folder / "feed"
        try:
            with httpx.stream("GET", place, follow_redirects=True, timeout=_TIMEOUT) as reply, path.open("wb") as file:
                if reply.status_code != 200:
                    raise SplitrecError(f"the feed's server answered {reply.status_code} {reply.reason_phrase}")
                for chunk in reply.iter_bytes():
                    if file.tell() + file.write(chunk) > MAX_FEED_BYTES:
                        raise SplitrecError(f"the feed is larger than {MAX_FEED_BYTES // 2**30} GiB")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise SplitrecError(f"the feed could not be fetched whole: {error or type(error).__name__}") from None
        yield path.rename(path.with_name(f"feed{_suffixes(path, reply.url.path)}"))


def _suffixes(path: Path, url_path: str) -> str:
    """A server may unpack a file on the way, or pack one whose URL does not say so."""
    suffix = PurePosixPath(url_path.lower().removesuffix(".gz").removesuffix(".zst")).suffix
    with path.open("rb") as file:
        start = file.read(4)
    packing = next((name for magic, name in _PACKED.items() if start.startswith(magic)), "")
    return (suffix if suffix[1:].isalnum() and len(suffix) < 9 else "") + packing
