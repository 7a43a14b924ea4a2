"""`python src/train.py ARGS` is `carom train ARGS`."""

import sys

from carom.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
