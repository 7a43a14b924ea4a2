# Prompts of its own for every block, and a linear head.
name: deep
tokens: 10
blocks: null
