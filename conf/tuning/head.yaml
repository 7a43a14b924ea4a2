# A linear head alone.
name: head
