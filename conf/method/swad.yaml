name: swad
_target_: carom.methods.swad.SWAD
start_patience: 3
end_patience: 6
tolerance: ${oc.select:dataset.swad.tolerance,0.3}
eval_every: ${oc.select:dataset.swad.eval_every,100}
