"""A live voice conversation. All of it runs on one event loop, and none of it knows a protocol."""
