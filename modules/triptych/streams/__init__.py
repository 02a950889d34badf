"""What carries a request's events from the thread that makes them to whoever reads them."""
