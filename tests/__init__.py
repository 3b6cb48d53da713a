from pyg_dagnn import extras

SUPPLIED = extras.install()  # before any test imports PyG
