"""The command line. Each command is imported only when it runs, so that start-up stays short."""
