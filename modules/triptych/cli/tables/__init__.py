"""The files of `triptych batch`."""
