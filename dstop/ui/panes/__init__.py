"""The parts of the screen. Each paints itself from the scene."""
