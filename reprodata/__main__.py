"""`python -m reprodata` is the `reprodata` command."""

from reprodata.cli import main

if __name__ == "__main__":
    main(prog_name="reprodata")
