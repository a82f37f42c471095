"""Where the install leaves its compiled copies of the innermost loops. tools/compile_simulator.py makes them."""

from pathlib import Path
from zlib import crc32

_HERE = Path(__file__).parent
SOURCES = [_HERE / f"{name}.py" for name in ("prefix_cache", "scheduler", "prefill_scheduler")]


def compiled_folder() -> Path:
    """Named for their source, so that an edited file never runs as it was."""
    source = b"".join(path.read_bytes() for path in (*SOURCES, _HERE / "prefix_cache.pxd"))
    return _HERE / "build" / f"{crc32(source):08x}"
