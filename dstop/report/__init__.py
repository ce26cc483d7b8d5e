"""A finished analysis as text, Markdown, JSON, CSV or HTML."""
