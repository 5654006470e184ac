"""Neural acoustic models.

`network` defines the network interface, which `architectures` implements. `losses` has the
frame-level and sequence-level objectives, `training` the trainer, and `model` a trained model.
"""
