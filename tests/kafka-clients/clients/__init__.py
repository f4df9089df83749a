"""Each client behind one interface."""
