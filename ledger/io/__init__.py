"""Parsing and validation of transaction tables, account tables and patterns files."""
