# A linear head alone.
name: head
# Passed over.
blocks: null
