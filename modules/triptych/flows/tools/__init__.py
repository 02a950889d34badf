"""Tools that really run: Python functions, and those of MCP servers."""
