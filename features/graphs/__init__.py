"""The graphs and edge attributes that the graph neural networks read, built on a backend's device."""
