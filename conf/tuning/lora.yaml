# Low-rank updates of attention's queries, keys and values, and a linear head.
name: lora
rank: 4
blocks: null
