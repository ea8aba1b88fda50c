"""Download files that a recipe needs, unless they are there already.

    fetch.py BASE_URL CHECKSUMS FOLDER PATH...

CHECKSUMS has lines of `sha256  name`. A checksum is of the text, so a .gz file is unpacked for it.
"""

import gzip
import hashlib
import http.client
import sys
import urllib.request
import zlib
from pathlib import Path


def fetch(url: str, path: Path, checksum: str | None) -> None:
    print(f"Downloading {url}", file=sys.stderr)
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            data = response.read()
        text = gzip.decompress(data) if path.suffix == ".gz" else data
        if checksum and hashlib.sha256(text).hexdigest() != checksum:
            sys.exit(f"error: {url} does not have the expected checksum; try again, or use a copy that you trust")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(path.name + ".partial")
        partial.write_bytes(data)
        partial.replace(path)
    except (OSError, EOFError, zlib.error, http.client.HTTPException) as error:
        sys.exit(f"error: cannot fetch {url} into {path} ({error}); see the recipe's README for using a local copy")


def main(base: str, checksums: str, folder: str, *paths: str) -> None:
    known = {name: checksum for checksum, name in map(str.split, Path(checksums).read_text("ascii").splitlines())}
    for name in paths:
        if not Path(folder, name).exists():
            fetch(f"{base}/{name}", Path(folder, name), known.get(name))


if __name__ == "__main__":
    main(*sys.argv[1:])
