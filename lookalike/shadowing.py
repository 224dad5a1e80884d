"""Python looks in a script's own folder first, where an `index.py` would hide our package."""

from importlib.util import find_spec
from pathlib import Path

for _package in ("embed", "index"):
    _ours = Path(__file__).parents[1] / _package
    if _spec := find_spec(_package):
        _found = Path([*(_spec.submodule_search_locations or ()), str(_spec.origin)][0])
        if _found.resolve() != _ours.resolve():
            raise ImportError(f"{_found} hides Lookalike's package {_package!r}: rename it")
