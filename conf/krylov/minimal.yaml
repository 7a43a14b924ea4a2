# @package _global_
K: 3
