"""Steps, epochs and loss, read from what an unmodified trainer writes."""
