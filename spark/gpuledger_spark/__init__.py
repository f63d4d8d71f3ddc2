"""Makes one statement for all the aggregators of a gpuledger archive.

Spark sums each aggregator's usage into cells. Nothing in this package decides a bill: tenant rules, prices and
corrections all come from the command `gpuledger price`, which the driver runs.

    job        the command line, and the order of the steps
    storage    the folder or the S3 bucket of an archive
    snapshot   one aggregator's manifest, and its small tables
    frames     its large tables as DataFrames, and the SQL in steps/
    overlap    the check that no usage is in two aggregators
    usage      the sums of one month
    pricing    the calls to `gpuledger price`
"""


class Refusal(Exception):
    """The job makes no statement, because it could be wrong. The message says what is at fault, and where."""
