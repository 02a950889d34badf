"""Each family of models as data, which `graph` lowers for both devices."""
