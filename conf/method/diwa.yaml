# Averages the finished runs of these methods in output_dir that share this run's start and split.
name: diwa
_target_: carom.methods.diwa.DiWA
of: [erm]
greedy: false
