"""`python -m benchmarks --device` on the stand-in, without float64, which is the stricter rule."""

import sys

from benchmarks.__main__ import main
from tests.devices import stand_in

if __name__ == "__main__":
    device = stand_in.install()
    stand_in.Rules.float64 = False
    main(["--quick", "--device", str(device), *sys.argv[1:]])
