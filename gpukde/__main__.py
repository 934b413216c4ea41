import sys

from gpukde.cli import main

sys.exit(main())
