"""Where a running command gets its records: from a live job or from a file."""
