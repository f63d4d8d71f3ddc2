"""The script for spark-submit, which makes one statement for all the aggregators of a gpuledger archive.

See docs/reference/archive.md.
"""

import sys

from gpuledger_spark.job import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
