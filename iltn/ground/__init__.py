"""The ground program: rules written out over numbered atoms, with propagation and messages."""
