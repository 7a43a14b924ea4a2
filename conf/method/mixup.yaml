name: mixup
_target_: carom.methods.mixup.Mixup
alpha: 0.2
