"""The pipeline, in layers that import only earlier ones: config, store, stages, export, commands, then api and cli."""
