name: vlcs
benchmark: vlcs
root: ${data_dir}/VLCS
flip: true
