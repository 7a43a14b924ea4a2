# @package _global_
h: 2.0
