"""The widgets. Each paints one part of the screen from the scene."""
