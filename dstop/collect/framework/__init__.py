"""The job's framework and its CUDA libraries, from files alone: nothing of the job's is imported or run."""
