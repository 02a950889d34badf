"""Many rows through a model, in order, with nothing lost if the run is killed."""
