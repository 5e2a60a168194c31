"""What people do to the library: teaching, correcting and undoing. Routes and commands share it."""
