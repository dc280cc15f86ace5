"""Run the command line as `python -m fissure`."""

import sys

from fissure.cli.main import main

sys.exit(main())
