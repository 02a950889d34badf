"""Office and OpenDocument files. anydoc reads them, once what it would drop or wrongly show is rewritten."""
