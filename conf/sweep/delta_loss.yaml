# The wall's height, over two orders of magnitude.
delta_loss: [0.005, 0.015, 0.05, 0.15, 0.5]
