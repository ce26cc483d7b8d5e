"""Telling other programs about a live run."""
