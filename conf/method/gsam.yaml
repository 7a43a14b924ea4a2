# No defaults are published for domain generalization, so these are ours.
name: gsam
_target_: carom.methods.gsam.GSAM
rho: 0.05
alpha: 0.1
