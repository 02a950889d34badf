"""Starts Triptych from a checkout or a Space, where the package is not installed."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parent / "modules"))
    from triptych.cli.commands import main

    main()
