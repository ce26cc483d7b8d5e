"""Finding the job and reading the machine."""
