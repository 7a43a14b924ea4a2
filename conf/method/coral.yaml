name: coral
_target_: carom.methods.coral.CORAL
gamma: 1.0
