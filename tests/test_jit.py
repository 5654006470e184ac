"""The key of Numba's disk cache."""

import re
from pathlib import Path

import senone
from senone.utils import jit


def test_cache_key_covers_every_module_with_compiled_code():
    paths = Path(senone.__file__).parent.rglob("*.py")
    sources = {path: path.read_text("utf-8") for path in paths}
    # The imports identify these modules independently of the decorators that the key looks for.
    import_pattern = re.compile(r"from senone\.utils\.jit import (\([^)]*|.*)compile_")
    kernel_paths = [path for path, source in sources.items() if import_pattern.search(source)]
    assert len({path.parent for path in kernel_paths}) > 1
    hashed_sources = jit._read_kernel_sources()
    assert [path for path in kernel_paths if sources[path] not in hashed_sources] == []
