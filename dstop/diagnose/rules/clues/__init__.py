"""What lines of a trainer, a shell, a scheduler or the kernel tell about a GPU or about the end of a job."""
