name: disam
_target_: carom.methods.disam.DISAM
rho: 0.05
weight: 0.1
