"""What every route needs, whatever its protocol, sockets included."""
