"""Does a language model know when it is wrong, and can that be read in time to matter?

The public names are listed in `__init__.pyi`. Each is imported when it is first used, so that work
that needs no model never imports torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
