name: sagm
_target_: carom.methods.sagm.SAGM
rho: 0.05
alpha: 0.001
