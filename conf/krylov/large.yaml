# @package _global_
K: 20
