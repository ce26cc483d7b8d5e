"""The compiled modules, built from ext/, and their type stubs."""
