# The scales and shifts of the normalisation layers, and a linear head.
name: norm
blocks: null
