"""Where pyg-lib would keep the data sets of its tests."""

import os

ENV_PYG_LIB_HOME = 'PYG_LIB_HOME'
DEFAULT_CACHE_DIR = os.path.join('~', '.cache', 'pyg_lib')
_chosen: list[str] = []


def get_home_dir() -> str:
    usual = os.path.expanduser(os.environ.get(ENV_PYG_LIB_HOME, DEFAULT_CACHE_DIR))
    return _chosen[0] if _chosen else usual


def set_home_dir(path: str) -> None:
    _chosen[:] = [path]
