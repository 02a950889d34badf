"""Each family of models as data, which both fast runners read."""
