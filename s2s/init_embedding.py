import sys

from s2s.tools.init_embedding import main

if __name__ == "__main__":
    sys.exit(main())
