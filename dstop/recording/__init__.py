"""Recordings: writing them, and reading those that strangers send. docs/recording.md describes the format."""
