import sys

from lightning_graphtrust.cli import main

if __name__ == "__main__":
    sys.exit(main())
