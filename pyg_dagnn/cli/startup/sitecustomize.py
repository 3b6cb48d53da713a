"""Python imports this as it starts, since `pyg-dagnn run` puts it on the path."""

import importlib
import importlib.util
import os
import sys

_HERE = os.path.dirname(__file__)
sys.path[:] = [folder for folder in sys.path if folder != _HERE]

_this = sys.modules.pop(__name__)
if importlib.util.find_spec(__name__) is None:
    sys.modules[__name__] = _this
else:
    importlib.import_module(__name__)  # the one that this file hides

if os.environ.get('PYG_DAGNN_RUN') == sys.prefix:  # and not in another environment
    sys.path.insert(0, os.path.normpath(os.path.join(_HERE, '..', '..', '..')))
    try:
        from pyg_dagnn.cli import running
    finally:
        del sys.path[0]
    running.start()
