"""Graph neural networks: the code that all architectures share, and one subpackage per architecture.

An architecture is two classes. Its `model.py` has a `NetworkModel`, the dataclass of its settings, and does not import
torch. Its `network.py` has a `Network`, the torch module, which also builds its graph. `NetworkTrainer` runs all of
them. To add one, write that subpackage and list its model in `amlbase.models.MODELS`.
"""
