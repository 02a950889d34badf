"""The one streaming parser, which reads a reply by its format."""
