"""Figures, history and epochs from records: pure, with no I/O and no clock of its own."""
