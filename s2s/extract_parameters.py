import sys

from s2s.tools.extract_parameters import main

if __name__ == "__main__":
    sys.exit(main())
