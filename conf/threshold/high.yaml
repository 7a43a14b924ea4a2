# @package _global_
delta_loss: 0.25
