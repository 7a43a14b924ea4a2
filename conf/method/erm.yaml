name: erm
_target_: carom.methods.erm.ERM
