# Needs a CLIP backbone. It passes over tuning and head_init.
name: zero_shot
_target_: carom.methods.zero_shot.ZeroShot
