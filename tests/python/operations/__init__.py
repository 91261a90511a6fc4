"""The rows of test_operations.py: a module for each family, with a list called CASES."""
