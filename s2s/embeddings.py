import sys

from s2s.tools.embeddings import main

if __name__ == "__main__":
    sys.exit(main())
