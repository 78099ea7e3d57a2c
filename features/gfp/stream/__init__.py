"""The GFP features of edges that arrive over time, behind `preprocessor.GraphFeaturePreprocessor`.

The stream has its own index, which supports appends. The searches and the statistics are those of the batch path, with
the five functions in `substitutes` replaced.
"""
