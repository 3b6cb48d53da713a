import sys

from pyg_dagnn.cli import main

sys.exit(main())
