"""`python -m skipstone` is the `skipstone` program."""

from ._programs import skipstone

if __name__ == "__main__":
    raise SystemExit(skipstone())
