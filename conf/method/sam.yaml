name: sam
_target_: carom.methods.sam.SAM
rho: 0.05
