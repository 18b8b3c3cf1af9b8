"""``python -m knnkern``, the same as the ``knnkern`` command."""

import sys

from knnkern.cli import main

sys.exit(main())
