# The subspace's dimension, over the paper's range.
K: [5, 10, 15, 20]
