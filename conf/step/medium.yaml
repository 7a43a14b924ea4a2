# @package _global_
h: 0.5
