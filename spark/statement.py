"""Prices a gpuledger archive with Spark, and makes one statement for all its aggregators.

See docs/reference/archive.md.
"""

import sys

from gpuledger_spark.job import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
