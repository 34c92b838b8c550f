"""The Cipherpool SDK. `Client` takes part in real studies; `run` rehearses one on this machine."""

import lazy_loader

# The exports are listed in __init__.pyi, and loaded on first use, which keeps the command line quick to start.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
