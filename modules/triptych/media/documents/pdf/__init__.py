"""PDF. pdfium gives characters, lines and fields with their places, and these files read them as a page."""
