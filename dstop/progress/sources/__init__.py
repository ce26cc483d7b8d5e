"""Where a trainer's progress can be read from, without ever taking a byte from its pipe or terminal."""
