# The paper's main table. The first key changes slowest, so each seed's table is whole before the next begins.
seed: [0, 1, 2]
dataset: [vlcs, pacs, office_home, terra_incognita, domain_net]
method: [erm, coral, sam, gsam, sagm, disam, boa]
