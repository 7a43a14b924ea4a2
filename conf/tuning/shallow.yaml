# Prompts that enter before the first block and pass through all, and a linear head.
name: shallow
tokens: 10
blocks: null
