# @package _global_
h: 0.1
