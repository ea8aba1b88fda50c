import sys

from s2s.tools.lexical_constraints import main

if __name__ == "__main__":
    sys.exit(main())
