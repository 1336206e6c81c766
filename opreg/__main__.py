"""`python -m opreg`."""

from opreg._cli import main

if __name__ == "__main__":
    main()
