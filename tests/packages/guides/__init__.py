"""Follows the guides in docs/guides as a reader would. test_guides.py says which guide runs on which machine."""
