"""Loading torch's compiled libraries without stopping the window."""

import ctypes
import os
import sys
from importlib.util import find_spec
from pathlib import Path


def load_torch_libraries() -> None:
    """Call it on a worker before torch is first imported.

    An import keeps the interpreter's lock while the system links a library, which for torch takes 0.2 to 0.4 s.
    A call through ctypes lets go of the lock, and the import then finds the libraries in place.
    On Windows torch loads them that way itself. Whatever fails here is left to the import, which explains it.
    """
    if sys.platform != "linux" or "torch" in sys.modules or not ((spec := find_spec("torch")) and spec.origin):
        return
    dlopen = ctypes.CDLL(None).dlopen
    dlopen.argtypes, dlopen.restype = (ctypes.c_char_p, ctypes.c_int), ctypes.c_void_p
    # In the order, and with the scopes, that torch uses.
    for name, scope in (("libtorch_global_deps.so", os.RTLD_GLOBAL), ("libtorch.so", os.RTLD_LOCAL)):
        if not dlopen(os.fsencode(Path(spec.origin).parent / "lib" / name), os.RTLD_NOW | scope):
            return
