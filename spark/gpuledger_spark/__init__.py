"""Spark sums an archive's rollups into cells, and the driver prices those in whole numbers, as an aggregator does."""


class Refusal(Exception):
    """There is no statement, because it could be wrong. The message says what and where."""
