"""`python -m examples` runs the demos."""

from .demo.__main__ import main

if __name__ == "__main__":
    main()
