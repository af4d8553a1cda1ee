"""`python -m gpnb`, for where the command is not on the PATH."""

from gpnb.cli import main

if __name__ == "__main__":
    main(prog_name="gpnb")
