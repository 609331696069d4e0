"""Installs every program that the tests run, so that no download counts against a test's time limit."""

import sys

from ebbtide.errors import EbbtideError
from ebbtide.programs import PACKAGES, find_program
from sandbox.postgres_server import postgres_program

if __name__ == "__main__":
    try:
        for package in PACKAGES:
            (postgres_program if package.name == "postgresql" else find_program)(package.programs[0])
    except EbbtideError as error:
        sys.exit(str(error))
