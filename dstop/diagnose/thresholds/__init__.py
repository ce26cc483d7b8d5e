"""Every number that a rule judges by, one module per subject."""
