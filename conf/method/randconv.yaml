name: randconv
_target_: carom.methods.randconv.RandConv
# Kernels of 1, 3 or 5 pixels.
radius: 2
