"""`python -m dwconv`, the same as the `dwconv` command."""

import sys

from dwconv.cli import main

sys.exit(main())
